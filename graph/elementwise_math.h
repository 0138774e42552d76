// The arithmetic of every elementwise op, written once for vectors, scalars and any device.
//
// Each row is X(Name, operands, formula). A formula reads the operands a, b and c and the
// parameters alpha and beta. Whoever expands a table defines, for its own value type, the
// arithmetic and comparison operators, K(constant), Select(condition, then, otherwise) and the
// functions that the formulas name. True is 1 and false is 0.
#pragma once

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

#define GR_FLOAT_OPS(X)                                                            \
  X(Reciprocal, 1, K(1) / a)                                                       \
  X(Sqrt, 1, Sqrt(a))                                                              \
  X(Exp, 1, Exp(a))                                                                \
  X(Log, 1, Log(a))                                                                \
  X(Erf, 1, Erf(a))                                                                \
  X(Tanh, 1, Tanh(a))                                                              \
  X(Sin, 1, Sin(a))                                                                \
  X(Cos, 1, Cos(a))                                                                \
  X(Floor, 1, Floor(a))                                                            \
  X(Ceil, 1, Ceil(a))                                                              \
  X(Round, 1, Round(a))                                                            \
  X(IsNaN, 1, Select(a == a, K(0), K(1)))                                          \
  X(Clip, 1, Select(a > beta, beta, Select(a < alpha, alpha, a)))                  \
  X(Sigmoid, 1, K(1) / (K(1) + Exp(Neg(a))))                                       \
  X(HardSigmoid, 1, Saturate(a * alpha + beta))                                    \
  X(HardSwish, 1, a * Saturate(a * K(1.0 / 6) + K(0.5)))                           \
  X(LeakyRelu, 1, Select(a < K(0), a * alpha, a))                                  \
  X(Softplus, 1, Select(a > K(0), a, K(0)) + Log1p(Exp(Neg(Abs(a)))))              \
  X(Gelu, 1, K(0.5) * a * (K(1) + Erf(a * K(0.70710678118654752))))                \
  X(GeluTanh, 1,                                                                   \
    K(0.5) * a * (K(1) + Tanh(K(0.79788456080286536) * (a + K(0.044715) * a * a * a))))

#define GR_INTEGER_OPS(X)                                                          \
  X(FlooredMod, 2, FlooredRemainder(a, b))                                         \
  X(BitwiseAnd, 2, a & b)                                                          \
  X(BitwiseOr, 2, a | b)                                                           \
  X(BitwiseXor, 2, a ^ b)                                                          \
  X(BitwiseNot, 1, a ^ K(-1))
// clang-format on

#define GR_ELEMENTWISE_OPS(X) GR_NUMERIC_OPS(X) GR_FLOAT_OPS(X) GR_INTEGER_OPS(X)
