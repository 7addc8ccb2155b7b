"""Forward passes for the hosts' other modules that read nothing back from the device."""

from ..host import Patch
from . import (
    batch_norms,
    expansions,
    field_types,
    inner_batch_norm,
    nonlinearities,
    pooling,
    routing,
)
from .calling import Replacement, lean, unless_rewritten

RESTRICTABLE = "group.Representation", "gspaces.GSpace"

NUMPY = "torch.compile cannot follow the host's numpy"
READS = "the host reads values back from the device"
FLOAT32 = "the host returns float32, whatever it is given"
BOTH = f"{READS}, and returns float32"
SLOW = "torch's CPU kernel is slow on NCHW"
NO_VALUES = "a traced tensor has no values to compare"


def _forward(names: str, replacement: Replacement, why: str) -> Patch:
    return Patch(tuple(f"nn.{name}" for name in names.split()), "forward", replacement, why)


PATCHES: tuple[Patch, ...] = (
    Patch(("nn.FieldType",), "__eq__", field_types.equality, NUMPY),
    Patch(("nn.FieldType",), "__init__", field_types.constructor, NUMPY),
    Patch(("nn.FieldType",), "fields_start", field_types.boundaries(0), NUMPY),
    Patch(("nn.FieldType",), "fields_end", field_types.boundaries(1), NUMPY),
    Patch(("nn.FieldType",), "restrict", field_types.restriction, NUMPY),
    Patch(RESTRICTABLE, "_keep_restriction", field_types.restriction_keeper, NUMPY),
    Patch(("nn",), "GeometricTensor", field_types.as_container, "torch.export takes it"),
    Patch(("nn.GeometricTensor",), "split", routing.split, "the host changes the caller's list"),
    Patch(("nn.GeometricTensor",), "__getitem__", routing.indexing, "a step waits for the device"),
    Patch(expansions.EXPANSIONS, "__init__", expansions.integer_bounds, "a size is no tensor"),
    Patch(expansions.COMPARED_BY_VALUE, "__hash__", expansions.by_identity, NO_VALUES),
    Patch(expansions.COMPARED_BY_VALUE, "__eq__", expansions.by_identity, NO_VALUES),
    Patch(("nn.BranchingModule",), "_retrieve_subfiber", routing.branch, READS),
    _forward("MergeModule", routing.merge, FLOAT32),
    _forward("DisentangleModule", lean(routing.disentangle), READS),
    _forward("InnerBatchNorm", lean(inner_batch_norm.normalise), READS),
    _forward("NormBatchNorm InducedNormBatchNorm", lean(batch_norms.norm_batch_norm), READS),
    _forward("GNormBatchNorm", lean(batch_norms.irrep_batch_norm), READS),
    _forward("IIDBatchNorm1d IIDBatchNorm2d", lean(batch_norms.iid_batch_norm), READS),
    _forward("PointwiseMaxPool", unless_rewritten(lean(pooling.max_pool)), SLOW),
    _forward("PointwiseMaxPoolAntialiased", unless_rewritten(lean(pooling.blurred_max_pool)), SLOW),
    _forward("PointwiseAdaptiveMaxPool", unless_rewritten(lean(pooling.adaptive_max_pool)), SLOW),
    _forward("NormMaxPool", unless_rewritten(lean(pooling.norm_max_pool)), BOTH),
    _forward("GroupPooling", lean(pooling.group_pool), BOTH),
    _forward("NormPool InducedNormPool", lean(pooling.norm_pool), BOTH),
    _forward("NormNonLinearity InducedNormNonLinearity", lean(nonlinearities.by_norm), READS),
    _forward("GatedNonLinearity1 InducedGatedNonLinearity1", lean(nonlinearities.gated), BOTH),
    _forward("GatedNonLinearity2", nonlinearities.gated_by_another_input, BOTH),
    _forward("ConcatenatedNonLinearity", lean(nonlinearities.concatenated), FLOAT32),
    _forward("VectorFieldNonLinearity", lean(nonlinearities.vector_field), FLOAT32),
    _forward("FieldDropout", lean(nonlinearities.field_dropout), READS),
)
