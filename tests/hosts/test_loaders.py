"""Libraries that save a model, or fill one that was built on the meta device, in their own way."""

import pytest
import safetensors.torch
import torch
from support import ESCNN, Plain, images, relative_gap, run

import filtra_escnn

OURS = [{"basis": "filtra"}, {"basis": "harmonic", "algorithm": "auto"}]


def filled_by_hand(state, **options):
    """As Transformers does it: what the checkpoint lacks is left as new memory."""
    with torch.device("meta"):
        layer = ESCNN.layer(**options)
    for name, empty in layer.state_dict().items():
        value = state.get(name, torch.zeros(empty.shape))
        setattr(layer, name, torch.nn.Parameter(value) if name in ("weights", "bias") else value)
    return layer


@pytest.mark.parametrize("options", OURS, ids=str)
def test_safetensors_saves_a_state_dict(host, options):
    layer, other = host.layer(**options), host.layer(**options)
    other.load_state_dict(safetensors.torch.load(safetensors.torch.save(layer.state_dict())))
    x = images(layer)
    assert torch.equal(run(other, x), run(layer, x))


@pytest.mark.parametrize("options", OURS, ids=str)
def test_accelerate_fills_an_empty_model(host, options, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    saved = Plain(host.layer(**options))
    torch.save(saved.state_dict(), tmp_path / "model.bin")
    with accelerate.init_empty_weights():
        model = Plain(host.layer(**options, initialize=host is ESCNN))  # e2cnn's own fails here.
    model = accelerate.load_checkpoint_and_dispatch(model, str(tmp_path / "model.bin"), {"": "cpu"})
    x = images(saved.layer)
    assert torch.equal(model(x), saved(x))
    assert model.state_dict().keys() == saved.state_dict().keys()
    with torch.no_grad():
        model.layer.weights.mul_(2)
    assert torch.equal(model.layer.filter, 2 * saved.layer.filter)


def test_a_harmonic_layer_follows_the_rings_that_a_loader_brings(tmp_path):
    accelerate = pytest.importorskip("accelerate")
    fields = ESCNN.regular(ESCNN.space("C8"), 16)
    stock = Plain(ESCNN.nn.R2Conv(fields, fields, 5, sigma=[0.005, 0.9, 0.7])).eval().train()
    torch.save(stock.state_dict(), tmp_path / "model.bin")  # In this mode it has no filter.
    with accelerate.init_empty_weights():
        model = Plain(ESCNN.nn.R2Conv(fields, fields, 5, algorithm="fourier"))
    model = accelerate.load_checkpoint_and_dispatch(model, str(tmp_path / "model.bin"), {"": "cpu"})
    x = images(stock.layer)
    assert relative_gap(model(x), stock(x)) < 1e-5
    assert len(model.layer._convolution.plans) == 2


USES = {
    "a call": run,
    "a compiled call": lambda layer, x: torch.compile(Plain(layer), backend="eager")(x),
    "a conversion": lambda layer, x: run(filtra_escnn.convert(layer, "filtra-full")[0], x),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("other", [{"interpolation": "bilinear"}, {"group": "C8"}], ids=str)
def test_weights_with_another_meaning_are_refused_at_their_first_use(use, other):
    torch.compiler.reset()
    saved = ESCNN.layer("C8", interpolation="kriging")
    state, x = saved.state_dict(), images(saved)
    assert relative_gap(USES[use](filled_by_hand(state, group="C8"), x), run(saved, x)) < 1e-5
    if "group" in other:  # The same key, with another record.
        key = list(state)[-1]
        state[key] = state[key].roll(8)
    wrong = filled_by_hand(state, **{"group": "C8"} | other)
    with pytest.raises(RuntimeError, match="was not loaded with that record"):
        USES[use](wrong, x)
    wrong.reset_parameters()
    assert run(wrong, x).isfinite().all()


def test_weights_of_ones_own_after_to_empty_are_taken():
    with torch.device("meta"):
        layer = ESCNN.layer()
    for parameter in layer.to_empty(device="cpu").parameters():
        torch.nn.init.normal_(parameter)
    x = images(layer)
    assert relative_gap(run(layer, x), layer.export()(x)) < 1e-5


@pytest.mark.slow
def test_transformers_loads_only_into_the_same_interpolation(tmp_path):
    transformers = pytest.importorskip("transformers")

    class Model(transformers.PreTrainedModel):
        config_class = transformers.PretrainedConfig

        def __init__(self, config, interpolation):
            super().__init__(config)
            self.layer = ESCNN.layer("C8", interpolation=interpolation)
            self.post_init()

    saved = Model(transformers.PretrainedConfig(), "kriging")
    saved.save_pretrained(tmp_path)
    x = images(saved.layer)
    assert torch.equal(
        run(Model.from_pretrained(tmp_path, "kriging").layer, x), run(saved.layer, x)
    )
    with pytest.raises(RuntimeError, match="another basis, interpolation or group"):
        run(Model.from_pretrained(tmp_path, "bilinear").layer, x)
