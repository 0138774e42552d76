// The arithmetic of every elementwise op, written once for vectors, scalars and any device.
//
// Each row is X(Name, operands, formula). A formula reads the operands a, b and c and the
// parameters alpha and beta. Whoever expands a table defines, for its own value type, the
// arithmetic and comparison operators, K(constant), Select(condition, then, otherwise) and the
// functions that the formulas name. True is 1 and false is 0.
#pragma once

#include <cstdint>

// clang-format off
#define GR_NUMERIC_OPS(X)                                                          \
  X(Identity, 1, a)                                                                \
  X(Add, 2, a + b)                                                                 \
  X(Sub, 2, a - b)                                                                 \
  X(Mul, 2, a * b)                                                                 \
  X(Div, 2, a / b)                                                                 \
  X(Pow, 2, Pow(a, b))                                                             \
  X(TruncatedMod, 2, Remainder(a, b))                                              \
  X(Neg, 1, Neg(a))                                                                \
  X(Abs, 1, Abs(a))                                                                \
  X(Sign, 1, Select(a > K(0), K(1), Select(a < K(0), K(-1), a)))                   \
  X(Relu, 1, Select(a < K(0), K(0), a))                                            \
  X(ReluGrad, 2, Select(b <= K(0), K(0), a))                                       \
  X(PRelu, 2, Select(a < K(0), a * b, a))                                          \
  X(Max, 2, Select(a > b, a, Select(a == a, b, a)))                                \
  X(Min, 2, Select(a < b, a, Select(a == a, b, a)))                                \
  X(Equal, 2, Select(a == b, K(1), K(0)))                                          \
  X(Less, 2, Select(a < b, K(1), K(0)))                                            \
  X(LessOrEqual, 2, Select(a <= b, K(1), K(0)))                                    \
  X(Greater, 2, Select(a > b, K(1), K(0)))                                         \
  X(GreaterOrEqual, 2, Select(a >= b, K(1), K(0)))                                 \
  X(NotZero, 1, Select(a == K(0), K(0), K(1)))                                     \
  X(Not, 1, K(1) - a)                                                              \
  X(And, 2, a * b)                                                                 \
  X(Or, 2, Select(a == K(0), b, a))                                                \
  X(Xor, 2, Select(a == b, K(0), K(1)))                                            \
  X(Where, 3, Select(a == K(0), c, b))

// (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2, as a logistic function, which costs less.
#define GR_GELU_GATE(x)                                                            \
  (K(1) / (K(1) + Exp(x * (K(-1.5957691216057307) - K(0.071354816272600245) * x * x))))

#define GR_FLOAT_OPS(X)                                                            \
  X(Reciprocal, 1, K(1) / a)                                                       \
  X(Sqrt, 1, Sqrt(a))                                                              \
  X(Exp, 1, Exp(a))                                                                \
  X(Log, 1, Log(a))                                                                \
  X(Erf, 1, Erf(a))                                                                \
  X(Tanh, 1, Tanh(a))                                                              \
  X(Sin, 1, Sin(a))                                                                \
  X(Cos, 1, Cos(a))                                                                \
  X(Tan, 1, Tan(a))                                                                \
  X(Asin, 1, Asin(a))                                                              \
  X(Acos, 1, Acos(a))                                                              \
  X(Atan, 1, Atan(a))                                                              \
  X(Sinh, 1, Sinh(a))                                                              \
  X(Cosh, 1, Cosh(a))                                                              \
  X(Asinh, 1, Asinh(a))                                                            \
  X(Acosh, 1, Acosh(a))                                                            \
  X(Atanh, 1, Atanh(a))                                                            \
  X(Log1p, 1, Log1p(a))                                                            \
  X(Expm1, 1, Expm1(a))                                                            \
  X(Erfc, 1, Erfc(a))                                                              \
  X(Trunc, 1, Trunc(a))                                                            \
  X(Atan2, 2, Atan2(a, b))                                                         \
  X(Floor, 1, Floor(a))                                                            \
  X(Ceil, 1, Ceil(a))                                                              \
  X(Round, 1, Round(a))                                                            \
  X(RoundToBFloat16, 1, RoundToBFloat16(a))                                        \
  X(IsNaN, 1, Select(a == a, K(0), K(1)))                                          \
  X(Clip, 1, Select(a > beta, beta, Select(a < alpha, alpha, a)))                  \
  X(Sigmoid, 1, K(1) / (K(1) + Exp(Neg(a))))                                       \
  X(Swish, 1, a / (K(1) + Exp(Neg(a * alpha))))                                    \
  X(HardSigmoid, 1, Saturate(a * alpha + beta))                                    \
  X(HardSwish, 1, a * Saturate(a * K(1.0 / 6) + K(0.5)))                           \
  X(LeakyRelu, 1, Select(a < K(0), a * alpha, a))                                  \
  X(Softplus, 1, Select(a > K(0), a, K(0)) + Log1p(Exp(Neg(Abs(a)))))              \
  X(Gelu, 1, K(0.5) * a * (K(1) + Erf(a * K(0.70710678118654752))))                \
  X(GeluGrad, 2,                                                                   \
    a * (K(0.5) * (K(1) + Erf(b * K(0.70710678118654752))) +                       \
         b * K(0.39894228040143268) * Exp(K(-0.5) * b * b)))                       \
  X(GeluTanh, 1, a * GR_GELU_GATE(a))                                              \
  X(GeluTanhGrad, 2,                                                               \
    a * GR_GELU_GATE(b) *                                                          \
        (K(1) + b * (K(1) - GR_GELU_GATE(b)) *                                     \
                    (K(1.5957691216057307) + K(0.21406444881780073) * b * b)))

#define GR_INTEGER_OPS(X)                                                          \
  X(FlooredMod, 2, FlooredRemainder(a, b))                                         \
  X(BitwiseAnd, 2, a & b)                                                          \
  X(BitwiseOr, 2, a | b)                                                           \
  X(BitwiseXor, 2, a ^ b)                                                          \
  X(BitwiseNot, 1, a ^ K(-1))
// clang-format on

#define GR_ELEMENTWISE_OPS(X) GR_NUMERIC_OPS(X) GR_FLOAT_OPS(X) GR_INTEGER_OPS(X)

namespace greenroom {

enum class Opcode : std::uint8_t {
#define GR_ENUMERATOR(name, operands, formula) k##name,
  GR_ELEMENTWISE_OPS(GR_ENUMERATOR)
#undef GR_ENUMERATOR
};

}  // namespace greenroom
