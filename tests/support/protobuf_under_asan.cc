// Protobuf's library is not instrumented, so it does not keep its containers' annotations.

#ifdef __SANITIZE_ADDRESS__
extern "C" const char* __asan_default_options() { return "detect_container_overflow=0"; }
#endif
