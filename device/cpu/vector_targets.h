// Include it before any of Highway's headers. Highway then compiles a file once for each of SSE2,
// AVX2 and AVX-512.
#pragma once

#define HWY_DISABLED_TARGETS (~(HWY_SSE2 | HWY_AVX2 | HWY_AVX3))
