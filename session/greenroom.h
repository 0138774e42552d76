// Greenroom's public C++ API. docs/api.md lists what it promises.
#pragma once

#include "actors/input_queue.h"   // IWYU pragma: export
#include "graph/graph_builder.h"  // IWYU pragma: export
#include "session/embedding/embedding_cache.h"
#include "session/engine.h"    // IWYU pragma: export
#include "session/files.h"     // IWYU pragma: export
#include "session/replicas.h"  // IWYU pragma: export
#include "session/session.h"   // IWYU pragma: export
