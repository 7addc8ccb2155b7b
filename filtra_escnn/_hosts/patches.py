"""Everything that importing the package changes in a host, and why.

The classes are changed in place, so that subclasses and earlier imports follow. Besides this, each
adapter registers `FiltraBasisExpansion` with the host's abstract class for expansions.
"""

import sys

from . import attributes, construct, forward, layers, loaders, reducers, repairs, saving
from . import host as hosts
from .attributes import derived
from .host import OTHER_LAYERS, Host, Patch, Replacement, registered
from .layers import delegate
from .modules import (
    HOST_MODULES,
    batch_norms,
    in_graphs,
    inner_batch_norm,
    nonlinearities,
    pooling,
    routing,
)
from .modules.in_graphs import EXPANSIONS
from .modules.wrapping import lean, unless_rewritten
from .reducers import reducing

CONVOLUTIONS = tuple(f"nn.{name}" for name in hosts.CONVOLUTIONS)
LAYERS = tuple(f"nn.{name}" for name in hosts.LAYERS)
OTHERS = tuple(f"nn.{name}" for name in OTHER_LAYERS)
SOLUTIONS = tuple(
    f"kernels.irreps_basis.R2{name}Solution"
    for name in (
        "Flips",
        "ContinuousRotations",
        "FlipsDiscreteRotations",
        "FlipsContinuousRotations",
    )
)
SAMPLED_BASIS = ("nn.modules.r2_conv.basisexpansion_singleblock.SingleBlockBasisExpansion",)
IID_BATCH_NORMS = "IIDBatchNorm1d IIDBatchNorm2d IIDBatchNorm3d"
MAX_POOLS, BLURRED_MAX_POOLS, AVERAGE_POOLS = (
    f"Pointwise{name} Pointwise{name}3D" for name in ("MaxPool", "MaxPoolAntialiased", "AvgPool")
)
FOURIER_POINTWISE = "FourierPointwise QuotientFourierPointwise"
RESTRICTABLE = "group.Representation", "gspaces.GSpace"

DELEGATES = "a layer that holds a Convolution delegates to it"
DERIVED = "such a layer stores no filter, so none can go stale"
NP_MATRIX = "scikit-learn's refuses escnn's np.matrix; without it, escnn takes scipy's"
WAVES = "it measures on plane waves, and needs no scikit-image"
LAMBDAS = "the host's objects hold lambdas, which pickle refuses"
OWN_CHECKPOINTS = "a stock layer between interleaved fields could not load its own checkpoint"
NUMPY = "torch.compile cannot follow the host's numpy"
READS = "the host reads values back from the device"
FLOAT32 = "the host returns float32, whatever it is given"
BOTH = f"{READS}, and returns float32"
SLOW = "torch's CPU kernel is slow on NCHW"
COPIES = "the host transposes its tensors by copying them"
NO_VALUES = "a traced tensor has no values to compare"


def _forward(names: str, replacement: Replacement, why: str) -> Patch:
    return Patch(tuple(f"nn.{name}" for name in names.split()), "forward", replacement, why)


# fmt: off
PATCHES = (
    Patch(LAYERS, "__init__", construct.constructor, "it takes basis= and its companions"),
    Patch(LAYERS, "isotropic", lambda host, stock: False, "it is off unless a layer says so"),
    Patch(LAYERS, "forward", forward.forward, DELEGATES),
    Patch(LAYERS, "expand_parameters", forward.expand_parameters, DELEGATES),
    Patch(LAYERS, "evaluate_output_shape", delegate(layers.output_shape), DELEGATES),
    Patch(LAYERS, "export", delegate(layers.export), DELEGATES),
    Patch(LAYERS, "train", delegate(layers.train), DERIVED),
    Patch(CONVOLUTIONS, "filter", derived("filter"), DERIVED),
    Patch(("nn.Linear",), "matrix", derived("matrix"), DERIVED),
    Patch(LAYERS, "expanded_bias", derived("expanded_bias"), DERIVED),
    Patch(LAYERS, "bias_expansion", derived("bias_expansion"), DERIVED),
    Patch(LAYERS, "__delattr__", delegate(attributes.delete_attribute), DERIVED),
    Patch(LAYERS, "__setattr__", attributes.set_attribute, "an assignment takes effect, or raises"),
    Patch(LAYERS, "reset_parameters", derived("reset_parameters"), "torch's modules have one"),
    Patch(LAYERS, "extra_repr", layers.extra_repr, "it shows the basis"),
    Patch(CONVOLUTIONS, "check_equivariance", delegate(layers.check_equivariance), WAVES),
    Patch(LAYERS, "_save_to_state_dict", saving.save, "a checkpoint records what its weights mean"),
    Patch(LAYERS, "_load_from_state_dict", saving.load, "one with another meaning is refused"),
    Patch(LAYERS, "_apply", loaders.apply, "to_empty keeps the record"),
    Patch(LAYERS, "__getstate__", saving.get_state, "a pickle names no private class"),
    Patch(LAYERS, "__setstate__", saving.set_state, "the Convolution is made anew"),
    Patch(OTHERS, "__init__", construct.stays_harmonic, "use_basis says what it cannot switch"),

    Patch(("group.Group",), "__reduce_ex__", reducing(reducers.group), LAMBDAS),
    Patch(("group.Representation",), "__reduce_ex__", reducing(reducers.representation), LAMBDAS),
    Patch(("gspaces.GSpace",), "__reduce_ex__", reducing(reducers.space), LAMBDAS),
    Patch(("nn.FieldType",), "__reduce_ex__", reducing(reducers.field_type), LAMBDAS),

    Patch(("group._numerical",), "randomized_svd", lambda host, stock: None, NP_MATRIX),
    Patch(SOLUTIONS, "__hash__", repairs.solution_hash, "numpy 2.3 has no tostring"),
    Patch(("kernels.utils",), "np", repairs.Numpy1, "numpy 2 refuses e2cnn's copy=False"),
    Patch(SAMPLED_BASIS, "__init__", repairs.with_boolean_masks, "torch refuses a mask of bytes"),
    Patch(EXPANSIONS, "_load_from_state_dict", repairs.with_writable_indices, OWN_CHECKPOINTS),
)

# FILTRA_HOST_MODULES=stock leaves these out.
MODULE_PATCHES = (
    Patch(("nn.FieldType",), "__eq__", in_graphs.equality, NUMPY),
    Patch(("group.Representation",), "__eq__", in_graphs.identity_first, "the host's is slow"),
    Patch(("nn.FieldType",), "__init__", in_graphs.constructor, NUMPY),
    Patch(("nn.FieldType",), "fields_start", in_graphs.boundaries(0), NUMPY),
    Patch(("nn.FieldType",), "fields_end", in_graphs.boundaries(1), NUMPY),
    Patch(("nn.FieldType",), "restrict", in_graphs.restriction, NUMPY),
    Patch(RESTRICTABLE, "_keep_restriction", in_graphs.restriction_keeper, NUMPY),
    Patch(("nn",), "GeometricTensor", in_graphs.as_container, "torch.export takes it"),
    Patch(("nn.GeometricTensor",), "split", routing.split, "the host changes the caller's list"),
    Patch(("nn.GeometricTensor",), "__getitem__", routing.indexing, "a step waits for the device"),
    Patch(EXPANSIONS, "__init__", in_graphs.integer_bounds, "a size is no tensor"),
    Patch(in_graphs.COMPARED_BY_VALUE, "__hash__", in_graphs.by_identity, NO_VALUES),
    Patch(in_graphs.COMPARED_BY_VALUE, "__eq__", in_graphs.by_identity, NO_VALUES),
    Patch(("nn.BranchingModule",), "_retrieve_subfiber", routing.branch, READS),
    _forward("MergeModule", routing.merge, FLOAT32),
    _forward("DisentangleModule", lean(routing.disentangle), READS),
    _forward("InnerBatchNorm", lean(inner_batch_norm.normalise), READS),
    _forward("NormBatchNorm InducedNormBatchNorm", lean(batch_norms.norm_batch_norm), READS),
    _forward("GNormBatchNorm", lean(batch_norms.irrep_batch_norm), READS),
    _forward(IID_BATCH_NORMS, lean(batch_norms.iid_batch_norm), READS),
    _forward("FieldNorm", lean(batch_norms.field_norm), COPIES),
    _forward(MAX_POOLS, unless_rewritten(lean(pooling.max_pool)), SLOW),
    _forward(BLURRED_MAX_POOLS, unless_rewritten(lean(pooling.blurred_max_pool)), SLOW),
    _forward(AVERAGE_POOLS, unless_rewritten(lean(pooling.average_pool)), SLOW),
    _forward("NormMaxPool", unless_rewritten(lean(pooling.norm_max_pool)), BOTH),
    _forward("R2Upsampling R3Upsampling", lean(pooling.upsample), SLOW),
    _forward("GroupPooling", lean(pooling.group_pool), BOTH),
    _forward("NormPool InducedNormPool", lean(pooling.norm_pool), BOTH),
    _forward("NormNonLinearity InducedNormNonLinearity", lean(nonlinearities.by_norm), READS),
    _forward(FOURIER_POINTWISE, unless_rewritten(lean(nonlinearities.by_samples)), COPIES),
    _forward("GatedNonLinearity1 InducedGatedNonLinearity1", lean(nonlinearities.gated), BOTH),
    _forward("GatedNonLinearity2", nonlinearities.gated_by_another_input, BOTH),
    _forward("ConcatenatedNonLinearity", lean(nonlinearities.concatenated), FLOAT32),
    _forward("VectorFieldNonLinearity", lean(nonlinearities.vector_field), FLOAT32),
    _forward("FieldDropout", lean(nonlinearities.field_dropout), READS),
)
# fmt: on


def apply_patches(host: Host) -> None:
    for patch in PATCHES if HOST_MODULES == "stock" else PATCHES + MODULE_PATCHES:
        for path in patch.owners:
            module, _, name = f"{host.package}.{path}".rpartition(".")
            owner = sys.modules.get(f"{module}.{name}") or getattr(
                sys.modules.get(module), name, None
            )
            if owner is not None:
                stock = getattr(owner, patch.attribute, None)
                setattr(owner, patch.attribute, patch.replacement(host, stock))  # type: ignore[arg-type]
    registered.append(host)
