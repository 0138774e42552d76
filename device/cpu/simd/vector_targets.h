// Include it before any of Highway's headers. Highway then compiles a file once for each of SSE2,
// AVX2 and AVX-512.
#pragma once

#define HWY_DISABLED_TARGETS (~(HWY_SSE2 | HWY_AVX2 | HWY_AVX3))

// Each defines Loops::Get() as what MakeLoops() returns in this processor's instruction set. They
// go at the end of a file, under `#if HWY_ONCE`. The first is for a template, of float and double.
#define GR_DISPATCH_LOOPS(Loops)            \
  namespace greenroom::cpu {                \
  template <class T>                        \
  Loops<T> Loops<T>::Get() {                \
    HWY_EXPORT_T(Table, Make##Loops<T>);    \
    return HWY_DYNAMIC_DISPATCH_T(Table)(); \
  }                                         \
  template struct Loops<float>;             \
  template struct Loops<double>;            \
  }
#define GR_DISPATCH_FLOAT_LOOPS(Loops)                               \
  namespace greenroom::cpu {                                         \
  HWY_EXPORT(Make##Loops);                                           \
  Loops Loops::Get() { return HWY_DYNAMIC_DISPATCH(Make##Loops)(); } \
  }
