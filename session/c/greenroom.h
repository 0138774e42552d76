/* Greenroom's C interface, for C99 and later. docs/c-api.md has the compatibility rules.
 *
 * - A function that can fail returns a status: NULL, or an error that the caller frees. After an
 *   error, the handles and tensors that it would have given are NULL.
 * - A struct begins with its `size`, which is sizeof at the caller's. Zero is every field's
 *   default, so start from {sizeof(T)}. A NULL pointer to options means the defaults. Lists link
 *   by `next`.
 * - A call copies the structs and strings that it needs to keep. Free functions accept NULL.
 * - A DLTensor with NULL data stands for a type. NULL strides mean row-major.
 * - The caller owns each DLManagedTensorVersioned that it gets, and calls its deleter, on any
 *   thread and at any time, also after freeing the engine.
 * - A callback that can fail returns NULL, or a message, which is copied as soon as it returns.
 *   Callbacks come on any thread, and must not call this library for the same engine.
 * - Handles may be freed in any order. All but GrBuilder are thread-safe.
 */
#ifndef GREENROOM_H_
#define GREENROOM_H_

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(modernize-use-using, performance-enum-size): this is C. */
#ifdef __cplusplus
extern "C" {
#endif

#define GR_ABI_VERSION 1  /* In the library's soname. Another version is another interface. */
#define GR_ABI_REVISION 3 /* Grows with each addition. */
#define GR_MAX_RANK 32

/* The library's GR_ABI_REVISION. */
uint32_t GrAbiRevision(void);

/* Status */

typedef struct GrStatus GrStatus;

enum {
  GR_OK = 0,
  GR_INVALID_ARGUMENT = 1, /* A bad file, graph, input or option, found before anything ran. */
  GR_UNSUPPORTED = 2,      /* Valid, but this build cannot run it. */
  GR_OUT_OF_MEMORY = 3,
  GR_FAILED = 4, /* A kernel, a callback or the system failed. */
  GR_CANCELLED = 5,
  GR_DEADLINE_EXCEEDED = 6,
  GR_UNAVAILABLE = 7 /* The device is missing or was released, or this is a forked child. */
};

int32_t GrStatusCode(const GrStatus* status);
const char* GrStatusMessage(const GrStatus* status); /* Valid until the status is freed. */
void GrStatusFree(GrStatus* status);

/* Attributes */

enum {
  GR_INT = 1,    /* One int64_t. */
  GR_FLOAT = 2,  /* One float. */
  GR_STRING = 3, /* A string that ends in NUL. */
  GR_INTS = 4,   /* `count` of int64_t. */
  GR_FLOATS = 5, /* `count` of float. */
  GR_TENSOR = 6  /* One DLTensor, on the host. */
};

typedef struct GrAttribute {
  size_t size;
  const struct GrAttribute* next;
  const char* name;
  int64_t kind;
  const void* value;
  size_t count;
} GrAttribute;

/* The host's own kernels */

/* One node, for fixed types and shapes. It is valid during the call, and its tensors have no data.
 * An optional input that is left out has a dtype of 0 bits. */
typedef struct GrKernelRequest {
  size_t size;
  const char* op;
  const GrAttribute* attributes;
  const DLTensor* inputs;
  size_t input_count;
  DLTensor* outputs;
  size_t output_count;
  /* These two are for the callee to set. */
  uint64_t workspace_bytes; /* From the pool, and counted against the budget. */
  void* kernel;             /* Whatever its launches need. */
  /* For a custom op, one for each input: its elements, row-major and on the host, if it is a
   * constant, and otherwise NULL. For a plug-in the array itself is NULL. Since revision 3. */
  const DLTensor* const* constants;
} GrKernelRequest;

/* Runs that overlap launch one kernel on several threads at once. */
typedef struct GrLaunch {
  size_t size;
  void* kernel;
  const DLTensor* inputs;
  size_t input_count;
  const DLTensor* outputs;
  size_t output_count;
  void* workspace;
  void* stream; /* Where to queue the work: a cudaStream_t, a plug-in's stream, or NULL. */
  /* The rest is zero for a plug-in, and since revision 3. */
  uint64_t threads; /* How many the engine has, the calling one included. */
  void* pool;       /* The first argument of `parallel_for`. */
  /* Calls `task` once with each index from 0 to `count` - 1, on the calling thread and on the
   * engine's idle ones, and returns when all calls have. Tasks must not wait for each other, since
   * one thread may run them all. It may be called until the launch returns. */
  void (*parallel_for)(void* pool, int64_t count, void (*task)(void* user, int64_t index),
                       void* user);
} GrLaunch;

/* An op whose tensors are dense and row-major. `user` must outlive the builders, models, engines
 * and sessions that have it. */
typedef struct GrCustomOp {
  size_t size;
  const struct GrCustomOp* next;
  const char* name;          /* For an ONNX file, the node's domain, a dot and its op type. */
  const char* backend;       /* "cpu" by default, which runs behind copies on any other. */
  uint32_t output_count;     /* 1 by default. */
  uint32_t has_side_effects; /* Such nodes run in order, even if nothing reads their results. */
  void* user;
  /* Sets each output's dtype, ndim and shape, which has room for GR_MAX_RANK sizes. It is called to
   * compile a node, and also to infer its types, which may be with trial values for open sizes. */
  const char* (*build)(void* user, GrKernelRequest* request);
  const char* (*launch)(void* user, const GrLaunch* launch);
  void (*free_kernel)(void* user, void* kernel); /* Optional. Follows each build that succeeds. */
  /* With `has_static_inputs`, the inputs from `first_static_input` on decide shapes, as a Reshape's
   * second input does. `build` always gets their elements, and other elements mean another
   * compilation. Since revision 3. */
  uint32_t has_static_inputs;
  uint32_t first_static_input;
  /* Optional: the op that gives this one's gradient, with the same attributes. It reads the node's
   * inputs, its outputs, and the gradient of each floating-point output. It gives the gradient of
   * each floating-point input. Its own `next` and `gradient` are not read. Since revision 3. */
  const struct GrCustomOp* gradient;
} GrCustomOp;

/* Engines */

typedef struct GrEngine GrEngine;

/* Where a device's pool gets its memory. The pool still caches it, and the budget still bounds it.
 * `user` must outlive the engine and every tensor from it. */
typedef struct GrAllocator {
  size_t size;
  const struct GrAllocator* next;
  const char* device; /* "cpu" by default. */
  void* user;
  void* (*allocate)(void* user, uint64_t bytes, uint64_t alignment); /* NULL if there is none. */
  void (*release)(void* user, void* memory, uint64_t bytes);
} GrAllocator;

enum { GR_LOG_WARNING = 0, GR_LOG_DEBUG = 1, GR_LOG_OFF = 2 };

typedef struct GrEngineOptions {
  size_t size;
  int32_t threads;        /* By default, as the affinity mask and the cgroup's quota allow. */
  uint32_t allow_tf32;    /* Lets a GPU round the float32 operands of products. */
  uint64_t memory_budget; /* In bytes, for each device. Unlimited by default. */
  int64_t log_level;
  /* Takes the place of standard error. Its calls never overlap. */
  void (*log)(void* user, int32_t level, const char* message);
  void* log_user;
  const GrAllocator* allocators;
  const char* const* plugins; /* The paths of device back ends; see GrBackend. */
  size_t plugin_count;
  uint32_t op_cache_size;  /* 1,024 by default. */
  uint32_t op_queue_depth; /* 64 by default. */
  /* With a folder for swap files, a graph on the CPU may swap to fit the budget. It is created if
   * it is missing. */
  const char* swap_directory;
  /* GrEngineRunOp takes these by their names, which no built-in op may have. Since revision 3. */
  const GrCustomOp* custom_ops;
} GrEngineOptions;

GrStatus* GrEngineCreate(const GrEngineOptions* options, GrEngine** engine);
/* Its threads end once its sessions and runs are freed too. */
void GrEngineFree(GrEngine* engine);

/* What an engine holds of one device's memory. The budget bounds the sum of the first two. */
typedef struct GrEngineMemory {
  size_t size;
  /* Weights, variables, state, the tensors of runs under way, and results that the caller holds. */
  uint64_t bytes_in_use;
  uint64_t bytes_cached; /* Idle, and kept for later requests. */
  uint64_t peak_bytes_in_use;
} GrEngineMemory;

/* A NULL `device` is "cpu". All is zero for one that the engine has not used yet, or has released.
 * Since revision 3. */
GrStatus* GrEngineGetMemory(const GrEngine* engine, const char* device, GrEngineMemory* memory);
/* Gives cached memory back to the devices. `released` may be NULL. */
GrStatus* GrEngineTrim(GrEngine* engine, uint64_t* released);
/* Finishes the work on a device, or on all if it is NULL, saves its sessions' variables on the host
 * and frees its memory. Those sessions can run no more. */
GrStatus* GrEngineReleaseDevice(GrEngine* engine, const char* device);

/* Models */

typedef struct GrModel GrModel;
typedef struct GrBuilder GrBuilder;
typedef uint64_t GrValue; /* Of one builder. 0 leaves an optional input out. */

/* An op of ONNX's newest opset or of the domain ai.greenroom, with its attributes. */
typedef struct GrOp {
  size_t size;
  const char* name;
  const GrAttribute* attributes;
  const GrCustomOp* custom; /* Only in a graph, where it takes the place of `name`. */
  /* Only for a single op. By default, that of the first input on an accelerator, or the host. */
  const char* device;
  const char* node_name; /* Only in a graph, for messages and traces. Since revision 3. */
} GrOp;

/* ONNX files. `custom_ops` may be NULL. A saved model needs them again. */
GrStatus* GrModelLoad(const char* path, const GrCustomOp* custom_ops, GrModel** model);
/* As GrModelLoad, but it maps large weights from their file, which must not change while the model
 * or a session of it lives: shortening it raises SIGBUS. Since revision 2. */
GrStatus* GrModelLoadMapped(const char* path, const GrCustomOp* custom_ops, GrModel** model);
/* As GrModelLoad. An input that has an initializer is a constant, unless it is among the `count`
 * names of `inputs`. Since revision 3. */
GrStatus* GrModelLoadWithInputs(const char* path, const GrCustomOp* custom_ops,
                                const char* const* inputs, size_t count, GrModel** model);

/* All the ways to load a model, which may be combined. Since revision 3. */
typedef struct GrLoadOptions {
  size_t size;
  const GrCustomOp* custom_ops;
  const char* const* inputs; /* As for GrModelLoadWithInputs. */
  size_t input_count;
  /* Large weights pass into nameless files in this folder, and are never in memory whole. */
  const char* swap_directory;
  uint32_t threads;     /* How many read the weights; 1 by default. */
  uint32_t map_weights; /* As GrModelLoadMapped does. It has no effect on a model from memory. */
} GrLoadOptions;

GrStatus* GrModelLoadWithOptions(const char* path, const GrLoadOptions* options, GrModel** model);
/* Reads the contents of an ONNX file that has no external data. The model copies what it needs, so
 * `data` may be freed after the call. Since revision 3. */
GrStatus* GrModelLoadFromMemory(const void* data, size_t bytes, const GrLoadOptions* options,
                                GrModel** model);

GrStatus* GrModelSave(const GrModel* model, const char* path);
void GrModelFree(GrModel* model);

enum { GR_INPUTS = 0, GR_OUTPUTS = 1, GR_VARIABLES = 2 };

/* Calls `visit` for each port of one kind, in order. An open size is -1. `dim_names` has a name or
 * "" for each axis. It and `type` are NULL unless the port is a tensor that DLPack can describe,
 * whose rank the model declares or that can be inferred. Since revision 3. */
GrStatus* GrModelVisitPorts(const GrModel* model, int32_t kind,
                            void (*visit)(void* user, const char* name, const DLTensor* type,
                                          const char* const* dim_names),
                            void* user);

/* What an ONNX file says about itself. Saving and exporting keep it. The strings are never NULL,
 * and last as long as the model. Since revision 3. */
typedef struct GrModelMetadata {
  size_t size;
  const char* producer_name;
  const char* producer_version;
  const char* domain;
  int64_t model_version;
  const char* doc_string;
  const char* graph_name;
} GrModelMetadata;

GrStatus* GrModelGetMetadata(const GrModel* model, GrModelMetadata* metadata);
/* Calls `visit` for each of ONNX's metadata_props, in the order of the keys. Since revision 3. */
GrStatus* GrModelVisitProperties(const GrModel* model,
                                 void (*visit)(void* user, const char* key, const char* value),
                                 void* user);

GrStatus* GrBuilderCreate(GrBuilder** builder);
void GrBuilderFree(GrBuilder* builder);
/* A size of -1 is left to compilation. */
GrStatus* GrBuilderInput(GrBuilder* builder, const char* name, const DLTensor* type,
                         GrValue* value);
/* Both copy the elements. The op "ai.greenroom.Assign" (variable, value) updates a variable. */
GrStatus* GrBuilderConstant(GrBuilder* builder, const DLTensor* tensor, GrValue* value);
GrStatus* GrBuilderVariable(GrBuilder* builder, const char* name, const DLTensor* initial,
                            GrValue* value);
/* Fails, and adds nothing, if the op is unknown or its attributes, types or shapes are wrong.
 * Compilation still checks what depends on open sizes, on data or on the number of ranks, and
 * whatever is computed from that. Before revision 3, all of this was left to it. */
GrStatus* GrBuilderOp(GrBuilder* builder, const GrOp* op, const GrValue* inputs, size_t input_count,
                      GrValue* outputs, size_t output_count);
/* Gives a tensor with no data, whose shape lasts as long as the builder. A size that depends on an
 * open one is -1. So is `ndim` if the rank is not known before compilation, and `dtype` then has 0
 * bits unless it is known. Since revision 3. */
GrStatus* GrBuilderGetType(GrBuilder* builder, GrValue value, DLTensor* type);
/* Sets one of the model's metadata_props. Since revision 3. */
GrStatus* GrBuilderSetProperty(GrBuilder* builder, const char* key, const char* value);
GrStatus* GrBuilderOutput(GrBuilder* builder, const char* name, GrValue value);
GrStatus* GrBuilderBuild(const GrBuilder* builder, GrModel** model);

/* Training; see docs/native-training.md. All of it is since revision 3. The op
 * "ai.greenroom.Gradient" (loss, x...) gives the gradients alone. */

/* Calls `visit` with the name of each initializer that may be a weight. */
GrStatus* GrModelVisitWeights(const GrModel* model, void (*visit)(void* user, const char* name),
                              void* user);
/* A builder with the inputs and nodes of `model`, and no outputs. The `count` initializers that
 * `variables` names become variables. With `training_mode`, Dropout drops, and BatchNormalization
 * uses each batch's statistics and updates its own. Ops that are added follow the model's opset. */
GrStatus* GrBuilderImport(const GrModel* model, const char* const* variables, size_t count,
                          int training_mode, GrBuilder** builder);
/* An input, initializer, node result or output of the imported model. */
GrStatus* GrBuilderFind(GrBuilder* builder, const char* name, GrValue* value);
/* The imported model's nodes read `replacement` instead of `value`. */
GrStatus* GrBuilderReplace(GrBuilder* builder, GrValue value, GrValue replacement);

typedef struct GrOptimizer {
  size_t size;
  const char* kind;            /* "adamw", the default, or "sgd". */
  double weight_decay;         /* Decoupled for AdamW, and an L2 penalty for SGD. */
  double momentum;             /* For SGD. */
  const double* betas;         /* For AdamW: two numbers. By default, 0.9 and 0.999. */
  double epsilon;              /* For AdamW. By default, 1e-8. */
  double max_gradient_norm;    /* By default, nothing is clipped. */
  uint32_t accumulation_steps; /* By default, 1. */
  int32_t decay_only_matrices; /* Spares the weights that have fewer than two axes. */
} GrOptimizer;

/* Each step updates the `count` variables `weights` so that `loss` falls. `gradient_norm` may be
 * NULL, and gets the value that holds the gradients' norm before clipping. */
GrStatus* GrBuilderMinimize(GrBuilder* builder, GrValue loss, const GrValue* weights, size_t count,
                            GrValue learning_rate, const GrOptimizer* optimizer,
                            GrValue* gradient_norm);

/* Ranks: the processes that run a graph together; see docs/data-parallel.md */

typedef struct GrCommunicator GrCommunicator;

enum { GR_ALL_REDUCE = 0, GR_ALL_GATHER = 1, GR_REDUCE_SCATTER = 2, GR_BROADCAST = 3 };
enum { GR_SUM = 0, GR_MAX = 1, GR_MIN = 2, GR_MEAN = 3 /* Only on a device. */ };

/* Valid during the call. Every rank gets the same, but for the addresses. */
typedef struct GrCollective {
  size_t size;
  int32_t kind;
  int32_t operation;
  DLDataType dtype; /* uint8 where nothing is reduced. */
  int32_t root;     /* Of a broadcast. */
  /* In elements. A gather's output and a scatter's input hold this many for each rank in turn. */
  uint64_t count;
  void* input;
  void* output;       /* The input itself, for GR_ALL_REDUCE and GR_BROADCAST. */
  uint64_t on_device; /* Otherwise both are in host memory. */
  void* stream;       /* Where to queue a device's work, as in a GrLaunch. */
} GrCollective;

/* The host's own library for collectives. It is given one at a time. */
typedef struct GrTransport {
  size_t size;
  int32_t rank;
  int32_t ranks;
  uint64_t timeout_ns; /* For each collective; 10 minutes by default. */
  const char* backend; /* A back end whose memory it reaches, beside the host's. */
  void* user;
  /* Begins the collective. Without `wait` it does all of it, and must keep the timeout itself. */
  const char* (*start)(void* user, const GrCollective* collective);
  /* Optional. Sets `done` once the collective is over or, on a device, queued. It may return at
   * once, and must do so after about `patience_ns`. */
  const char* (*wait)(void* user, uint64_t patience_ns, int32_t* done);
  /* Optional. Follows an error or a timeout. Not 0 if the library has let go of the collective's
   * memory, which is otherwise never used again. */
  int32_t (*abort)(void* user);
  void (*release)(void* user); /* Optional. Comes when nothing needs the transport any more. */
} GrTransport;

GrStatus* GrCommunicatorCreate(const GrTransport* transport, GrCommunicator** communicator);
/* Every rank calls these two. `group` is an MPI_Comm of Open MPI's, or NULL for all ranks. If the
 * host has not started MPI, it lasts as long as this communicator and its sessions. */
GrStatus* GrCommunicatorConnectMpi(void* group, uint64_t timeout_ns, GrCommunicator** communicator);
/* For sessions on CUDA. `host` still carries what is in host memory. */
GrStatus* GrCommunicatorConnectNccl(GrCommunicator* host, GrCommunicator** communicator);
/* `rank` and `ranks` may be NULL. */
GrStatus* GrCommunicatorGetRank(const GrCommunicator* communicator, int32_t* rank, int32_t* ranks);
void GrCommunicatorFree(GrCommunicator* communicator);

/* Sessions */

typedef struct GrSession GrSession;
typedef struct GrRun GrRun;

typedef struct GrCompileOptions {
  size_t size;
  const char* device; /* "cpu" by default; "cuda:1", or a plug-in's name. */
  /* What the model leaves open. GR_INT is the size of a named dimension, GR_INTS an input's shape,
   * and GR_TENSOR an input's value, which makes it a constant. */
  const GrAttribute* bindings;
  /* The names of those that a run may overwrite. An output may then be such an input's own memory,
   * which stays the caller's to keep alive. */
  const char* const* donated_inputs;
  size_t donated_input_count;
  uint64_t no_fusion;
  /* Lets runs bring the shapes that the bindings leave open, which the ports then list as -1. Other
   * shapes only resize it. Where one needs another compilation, it keeps the last `cached_shapes`,
   * by default 16. */
  uint64_t dynamic_shapes;
  size_t cached_shapes;
  GrCommunicator* communicator; /* The ranks that the graph's collectives reach. */
  uint64_t bucket_bytes;        /* The most that they exchange at once; 8 MiB by default. */
  /* Averages over the ranks whatever would make their variables differ. */
  uint32_t data_parallel;
  uint32_t shard_optimizer; /* With that, a rank keeps only its part of the optimizer's state. */
  /* Rounds both sides of float32 products with constant weights to bfloat16. Since revision 2. */
  uint64_t bfloat16;
  /* Replays segments as CUDA graphs. While one is being captured, synchronising the whole device
   * fails on every thread. Since revision 3. */
  uint32_t cuda_graphs;
  /* Kernels read and write a run's device memory in place, whatever the host computes of the model.
   * Since revision 3. */
  uint32_t device_interop;
  /* Named dimensions that stay open, each with GR_INTS of its lowest and its highest size. If all
   * open ones have a range, the budget is checked for the largest shapes. Since revision 3. */
  const GrAttribute* dim_ranges;
  /* Outputs, each with the GR_STRING of the input that it feeds on the next run. Both leave the
   * session's ports. Since revision 3. */
  const GrAttribute* state;
  /* On an accelerator, keeps and updates the optimizer's state on the host. Since revision 3. */
  uint32_t offload_optimizer;
  /* As shard_optimizer, for the weights and their gradients too. Since revision 3. */
  uint32_t shard_weights;
  uint64_t record_trace; /* For GrSessionVisitTrace. Since revision 3. */
} GrCompileOptions;

/* Fails with GR_OUT_OF_MEMORY, before anything runs, if a step cannot fit the budget. Under a
 * budget, the model's large weights move to a nameless file, so that they are not resident twice.
 */
GrStatus* GrEngineCompile(GrEngine* engine, const GrModel* model, const GrCompileOptions* options,
                          GrSession** session);
/* Another graph, which shares the session's variables by name. Their runs take turns. */
GrStatus* GrSessionAddGraph(GrSession* session, const GrModel* model,
                            const GrCompileOptions* options, GrSession** added);
/* State then starts again: empty along its open axis, and otherwise as zeros. Since revision 3. */
GrStatus* GrSessionResetState(GrSession* session);
/* Cancels its runs. */
void GrSessionFree(GrSession* session);

/* The names and types of one kind of port, in order. The arrays last as long as the session.
 * `names` and `types` may be NULL. */
GrStatus* GrSessionPorts(const GrSession* session, int32_t kind, size_t* count,
                         const char* const** names, const DLTensor** types);

typedef struct GrRunOptions {
  size_t size;
  int64_t steps;       /* 1 by default. */
  uint64_t timeout_ns; /* From the call. A late run launches nothing more. */
  /* The caller's buffers, one for each output. Dense ones are written in place. The run then gives
   * no tensors. */
  const DLTensor* outputs;
  size_t output_count;
  /* On CUDA, points to a cudaStream_t whose work so far the step waits for. */
  void* const* after_stream;
} GrRunOptions;

/* Inputs are read in place. They are all on the host, or all dense on the session's device, and so
 * are the caller's output buffers. `outputs` is empty if those are given, and otherwise has room
 * for each output. A tensor that it gets counts against the budget until its deleter is called. */
GrStatus* GrSessionRun(GrSession* session, const DLTensor* inputs, size_t input_count,
                       const GrRunOptions* options, DLManagedTensorVersioned** outputs,
                       size_t output_count);
/* Runs in the background. The tensors' memory must stay until GrRunWait or GrRunFree returns. */
GrStatus* GrSessionStart(GrSession* session, const DLTensor* inputs, size_t input_count,
                         const GrRunOptions* options, GrRun** run);
/* The calling thread helps with the run until it ends. */
GrStatus* GrRunWait(GrRun* run, DLManagedTensorVersioned** outputs, size_t output_count);
/* Sets `done` to 1 if the run has ended, and otherwise to 0. Since revision 3. */
GrStatus* GrRunPoll(const GrRun* run, int32_t* done);
GrStatus* GrRunCancel(GrRun* run);
/* Cancels the run, and waits for its end. Until then the run holds its outputs. */
void GrRunFree(GrRun* run);

/* These copy from and to the host, between two steps. */
GrStatus* GrSessionReadVariable(GrSession* session, const char* name,
                                DLManagedTensorVersioned** value);
GrStatus* GrSessionWriteVariable(GrSession* session, const char* name, const DLTensor* value);
/* The variables of the session and of every graph added to it, and a step number, in a safetensors
 * file. A run in the background pauses between two steps meanwhile. The file is replaced whole or
 * not at all. One that is damaged, or has other variables, changes nothing. Loading takes a NULL
 * `step`. */
GrStatus* GrSessionSaveCheckpoint(GrSession* session, const char* path, int64_t step);
GrStatus* GrSessionLoadCheckpoint(GrSession* session, const char* path, int64_t* step);
enum { GR_MISSING = 0, GR_UNUSED = 1 };
/* Sets the variables that any safetensors file has by name, and converts between floating-point
 * types. `visit` may be NULL, and learns of each variable that the file lacks and of each of its
 * tensors that is no variable's. A shape that differs changes nothing. Since revision 3. */
GrStatus* GrSessionLoadWeights(GrSession* session, const char* path,
                               void (*visit)(void* user, int32_t what, const char* name),
                               void* user);
/* Saves `model`, which the session was compiled from, with its options, its variables' present
 * values and its packed weights, for GrModelLoadMapped. Since revision 3. */
GrStatus* GrSessionSaveExecutable(GrSession* session, const GrModel* model, const char* path);
/* Saves `model` as plain ONNX, with the session's variables in the place of the initializers that
 * have their names. If some are sharded, all ranks call it and rank 0 writes. Since revision 3. */
GrStatus* GrSessionExportModel(GrSession* session, const GrModel* model, const char* path);
/* Gives every rank the variables of rank 0, but for sharded ones. All ranks call it. */
GrStatus* GrSessionBroadcastVariables(GrSession* session, GrCommunicator* communicator);

typedef struct GrSessionStats {
  size_t size;
  double compile_ms;
  uint64_t kernels;
  uint64_t actors;
  /* These two are measured in the pool of the session's device, which an engine's sessions share.
   */
  uint64_t peak_bytes;
  uint64_t transient_bytes; /* The peak without weights and variables. */
  uint64_t planned_bytes;   /* The peak that compilation predicts for one run at a time. */
  double planned_slowdown;  /* Above 1 if it recomputes or swaps to fit the budget. */
  uint64_t compilations;    /* How often a stage was compiled. Since revision 3. */
  /* The weights and variables that it holds in the pool of its device. What it shares with an added
   * graph counts for both. The tensors of runs, state and outputs count only in GrEngineMemory.
   * Since revision 3. */
  uint64_t bytes_in_use;
  /* The weights that only its earlier compilations hold. Since revision 3. */
  uint64_t bytes_cached;
} GrSessionStats;

GrStatus* GrSessionGetStats(const GrSession* session, GrSessionStats* stats);
/* Drops the session's earlier compilations, and gives its devices' cached memory back. `released`
 * may be NULL. Since revision 3. */
GrStatus* GrSessionTrim(GrSession* session, uint64_t* released);
/* Calls `visit` once, with the steps so far in Chrome's trace format. Since revision 3. */
GrStatus* GrSessionVisitTrace(const GrSession* session, void (*visit)(void* user, const char* json),
                              void* user);

/* Embedding caches */

/* Keeps the hot rows of large tables in variables of a session; see docs/budgets.md. */
typedef struct GrEmbeddingCache GrEmbeddingCache;

/* The whole table behind one variable: a .npy file, or else the host's functions, whose calls never
 * overlap. `ids` are distinct, and `rows` holds their rows end to end. */
typedef struct GrRowStore {
  size_t size;
  const struct GrRowStore* next;
  const char* variable;
  const char* path;
  uint64_t read_only; /* For a file. */
  const DLTensor* type;
  void* user; /* It must outlive the cache. */
  const char* (*read)(void* user, const int64_t* ids, size_t count, void* rows);
  const char* (*write)(void* user, const int64_t* ids, size_t count, const void* rows);
  const char* (*sync)(void* user); /* Optional. Makes what was written durable. */
} GrRowStore;

GrStatus* GrEmbeddingCacheCreate(GrSession* session, const GrRowStore* stores,
                                 GrEmbeddingCache** cache);
/* Brings rows in, and gives their places in the variables, which hold until the next lookup. Unless
 * `modifies` is 0, they will be written back. */
GrStatus* GrEmbeddingCacheLookup(GrEmbeddingCache* cache, const int64_t* ids, size_t count,
                                 int32_t modifies, int64_t* slots);
/* Starts to read what the next lookup will lack. */
GrStatus* GrEmbeddingCachePrefetch(GrEmbeddingCache* cache, const int64_t* ids, size_t count);
GrStatus* GrEmbeddingCacheFlush(GrEmbeddingCache* cache);
void GrEmbeddingCacheFree(GrEmbeddingCache* cache); /* Flushes, and logs an error. */

/* Single ops */

/* An input or a result. A result can feed later ops before its own has run. */
typedef struct GrTensor GrTensor;

/* Takes `tensor`, on the host or a CUDA device, with no copy, unless the call fails. Its deleter,
 * if any, is called once no op needs it. Its elements must not change until the ops have drained.
 */
GrStatus* GrTensorCreate(DLManagedTensorVersioned* tensor, GrTensor** created);
void GrTensorFree(GrTensor* tensor);
/* Does not wait. The shape lasts as long as `tensor`. */
GrStatus* GrTensorGetType(const GrTensor* tensor, DLTensor* type);
/* Both drain the engine's ops, and fail if one has. The view is the tensor's own memory. Reading
 * gives the same on the host, and otherwise a copy on the host. */
GrStatus* GrTensorRead(const GrTensor* tensor, DLManagedTensorVersioned** values);
GrStatus* GrTensorView(const GrTensor* tensor, DLManagedTensorVersioned** view);

/* Queues an op, which is compiled unless the cache has it. A NULL input is left out. `op` may name
 * one of GrEngineOptions::custom_ops. */
GrStatus* GrEngineRunOp(GrEngine* engine, const GrOp* op, GrTensor* const* inputs,
                        size_t input_count, GrTensor** outputs, size_t output_count);
/* Only compiles it. Inputs need no data unless they decide shapes, and the outputs have none. */
GrStatus* GrEngineBuildOp(GrEngine* engine, const GrOp* op, GrTensor* const* inputs,
                          size_t input_count, GrTensor** outputs, size_t output_count);
/* Waits for the queued ops, and returns the first error that has not been returned yet. */
GrStatus* GrEngineDrainOps(GrEngine* engine);

/* Device back ends. A plug-in calls none of the functions above, so it links to nothing of ours. */

enum { GR_HOST_TO_DEVICE = 0, GR_DEVICE_TO_HOST = 1, GR_DEVICE_TO_DEVICE = 2 };

/* Calls come from several threads at once, but those that queue work on one stream never overlap.
 * The engine adds offsets to the device's addresses, and never reads through them. */
typedef struct GrBackend {
  size_t size;
  const char* name; /* Of letters, digits and underscores. Its devices are "name:0" and so on. */
  uint32_t device_count;
  uint32_t alignment; /* Of all its memory. A power of two; 64 by default. */

  /* Optional. `device` is passed to all the others, and closed after the last of them. */
  const char* (*open)(int32_t id, void** device);
  void (*close)(void* device);

  /* For the engine's pool. */
  void* (*allocate)(void* device, uint64_t bytes); /* NULL if there is none. */
  void (*release)(void* device, void* memory, uint64_t bytes);
  const char* (*copy)(void* device, void* stream, void* to, const void* from, uint64_t bytes,
                      int32_t direction);

  /* For the kernel ops of docs/c-api.md; the outputs' types are given. `supports` must be cheap.
   * What it declines runs on the host, behind copies. */
  int32_t (*supports)(void* device, const GrKernelRequest* request);
  const char* (*build)(void* device, GrKernelRequest* request);
  const char* (*launch)(void* device, const GrLaunch* launch);
  void (*free_kernel)(void* device, void* kernel); /* Optional. */

  /* All or none. With none, streams are NULL, and work is over when `copy` or `launch` returns. */
  const char* (*create_stream)(void* device, void** stream);
  void (*free_stream)(void* device, void* stream); /* Its work has ended. */
  /* A new event, which completes with the work queued on `stream` so far. */
  const char* (*record_event)(void* device, void* stream, void** event);
  /* Holds later work on `stream` back until `event` completes, and does not block. */
  const char* (*wait_event)(void* device, void* stream, void* event);
  /* Blocks until `event` completes. It gives the first error of the stream's work since the event
   * before. It is called once for each event, in the order of their recording. */
  const char* (*finish_event)(void* device, void* event);
  void (*free_event)(void* device, void* event); /* It is finished, and no stream waits for it. */
  uint64_t stream_count; /* How many streams of kernels are worth using at once; 1 by default. */
} GrBackend;

/* The one function that a plug-in defines. It returns a table that lasts as long as the plug-in, or
 * NULL unless `abi_version` is the GR_ABI_VERSION that the plug-in was built with. */
__attribute__((visibility("default"))) const GrBackend* GreenroomBackend(uint32_t abi_version);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-use-using, performance-enum-size) */

#endif /* GREENROOM_H_ */
