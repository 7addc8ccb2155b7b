import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ESCNN

import filtra_escnn
from filtra_escnn import use_basis


def options_of(layer):
    return getattr(layer, "basis", "harmonic"), getattr(layer, "interpolation", None)


def built(host, **options):
    return options_of(host.layer(**{"basis": None, **options}))


def test_blocks_nest_and_unwind(host):
    with use_basis("filtra", interpolation="bilinear"):
        assert built(host) == ("filtra", "bilinear")
        with use_basis("filtra-full"):
            assert built(host) == ("filtra-full", "kriging")
        with pytest.raises(KeyError), use_basis("harmonic"):
            assert built(host) == ("harmonic", None)
            raise KeyError
        transposed = host.nn.R2ConvTransposed(host.mixed(), host.mixed(), 3)
        assert options_of(transposed) == ("filtra", "bilinear")
    assert built(host) == ("harmonic", None)


def test_explicit_arguments_win(host):
    with use_basis("filtra", interpolation="bilinear"):
        assert built(host, basis="harmonic", sigma=0.7) == ("harmonic", None)
        assert built(host, basis="filtra-full") == ("filtra-full", "kriging")
        assert built(host, basis="filtra") == ("filtra", "bilinear")
        assert built(host, interpolation="nearest") == ("filtra", "nearest")


def test_the_packages_own_class_follows_a_block():
    fields = ESCNN.mixed()
    with use_basis("filtra-full"):
        assert filtra_escnn.R2Conv(fields, fields, 3).basis == "filtra-full"
        assert filtra_escnn.R2Conv(fields, fields, 3, basis="filtra").basis == "filtra"


def test_a_block_is_local_to_its_thread(host):
    with use_basis("filtra"), ThreadPoolExecutor() as pool:
        assert pool.submit(built, host).result() == ("harmonic", None)


def test_harmonic_arguments_are_named_once_for_each_block(host):
    with pytest.warns(UserWarning) as caught:
        for _ in range(2):
            with use_basis("filtra"):
                for _ in range(2):
                    assert built(host, sigma=0.5, basis_filter=bool)[0] == "filtra"
    ours = [w for w in caught if w.category is UserWarning]
    assert ["ignoring sigma, basis_filter" in str(w.message) for w in ours] == [True, True]
    assert ours[0].filename.endswith("support.py")
    with use_basis("filtra"), pytest.raises(ValueError, match="sigma=0.5"):
        built(host, basis="filtra", sigma=0.5)


@pytest.mark.slow
def test_a_layer_with_no_filtra_basis_is_named_once():
    scalars = ESCNN.scalars(ESCNN.gspaces.icoOnR3())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for basis in "filtra", "harmonic":
            with use_basis(basis):
                layers = [ESCNN.nn.R3IcoConv(scalars, scalars, 1) for _ in range(2)]
                assert not hasattr(layers[0], "basis")
    (ours,) = (warning for warning in caught if "use_basis" in str(warning.message))
    assert "R3IcoConv has no FILTRA basis" in str(ours.message) and ours.filename == __file__


def test_continuous_groups_follow_the_smooth_basis(host):
    with use_basis("filtra-smooth"):
        for fields in (host.scalars(host.space(name)) for name in ("SO2", "O2")):
            assert options_of(host.nn.R2Conv(fields, fields, 3)) == ("filtra-smooth", None)


def test_continuous_groups_stay_harmonic_with_one_warning(host):
    spaces = host.rotations(-1, maximum_frequency=4), host.dihedral(-1, maximum_frequency=4)
    with warnings.catch_warnings(record=True) as caught, use_basis("filtra"):
        warnings.simplefilter("always")
        layers = [host.nn.R2Conv(host.scalars(s), host.scalars(s), 5) for s in spaces]
        assert built(host)[0] == "filtra"
    assert [options_of(layer)[0] for layer in layers] == ["harmonic", "harmonic"]
    ours = [warning for warning in caught if "stay harmonic" in str(warning.message)]
    assert [warning.filename for warning in ours] == [__file__]
    assert "filtra-smooth" in str(ours[0].message)


@pytest.mark.parametrize(
    "basis,options,message",
    [
        ("fourier", {}, "basis='fourier'"),
        ("harmonic", {"interpolation": "nearest"}, "interpolation='nearest'"),
        ("filtra", {"algorithm": "quick"}, "algorithm='quick'"),
    ],
)
def test_bad_options_fail_on_entry(basis, options, message):
    with pytest.raises(ValueError, match=message), use_basis(basis, **options):
        pass
