"""What the processor that Numba compiles for can do."""

from numba.core.registry import cpu_target

_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
_HAS = {feature[1:] for feature in _FEATURES.split(",") if feature.startswith("+")}

HAS_MASKS = {"avx512bw", "avx512vl"} <= _HAS
"""Whether a load or store of part of a vector is one instruction."""

HAS_WORD_MASKS = "avx2" in _HAS
"""Likewise for values of four or eight bytes, though each mask then takes a vector register."""

HAS_FLOAT16 = "f16c" in _HAS or _TRIPLE.startswith(("aarch64", "arm64"))
"""Whether float16 is converted by the hardware."""

MOST_TILE_BYTES = 512 if HAS_MASKS else 256
"""The widest vector that leaves enough registers free to work on it."""

MOST_BODY_BYTES = 1024 if HAS_MASKS else 256
"""Half of the registers."""

IS_INTEL = _TRIPLE.startswith("x86") and "sse4a" not in _HAS
"""Whether it is x86 without the extension that only AMD has."""
