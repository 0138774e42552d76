#include "graph/io/onnx/op_resolver.h"

#include <onnx/defs/attr_proto_util.h>
#include <onnx/defs/schema.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/library_call.h"
#include "graph/io/onnx/proto_values.h"
#include "graph/io/onnx/regex_op.h"
#include "graph/ir/op_context.h"

namespace greenroom {
namespace {

std::string QualifiedName(const std::string& domain, const std::string& name) {
  return IsDefaultDomain(domain) ? name : domain + "." + name;
}

std::string OpName(const onnx::NodeProto& node) {
  return QualifiedName(node.domain(), node.op_type());
}

std::shared_ptr<const OpDef> DefinitionOf(const onnx::NodeProto& node) {
  const std::string name = OpName(node);
  const auto to_strings = [](const onnx::AttributeProto& attribute) {
    return attribute.name() == "to" && attribute.i() == onnx::TensorProto::STRING;
  };
  if (name == "Cast" && std::ranges::any_of(node.attribute(), to_strings))
    return FindOp("ai.greenroom.ToString");
  return name == "RegexFullMatch" ? RegexOp() : FindOp(name);
}

// The library's body for `node`, whose inputs have `types`, with the attributes' defaults.
Result<onnx::FunctionProto> LibraryBody(const onnx::OpSchema& schema, const onnx::NodeProto& node,
                                        const std::vector<SymbolicType>& types) {
  onnx::FunctionProto body;
  if (schema.HasContextDependentFunction()) {
    std::vector<onnx::TypeProto> protos(types.size());
    for (size_t i = 0; i < types.size(); ++i) {
      auto& tensor = *protos[i].mutable_tensor_type();
      tensor.set_elem_type(static_cast<int>(types[i].dtype));
      auto& shape = *tensor.mutable_shape();
      for (const Dim dim : types[i].dims) {
        auto& written = *shape.add_dim();
        if (dim.is_fixed()) written.set_dim_value(dim.hint());
      }
    }
    const onnx::FunctionBodyBuildContextImpl context(node, protos);
    const Status built = CatchExceptions([&] {
      return schema.BuildContextDependentFunction(context, body) ? Status() : Failed("none fits");
    });
    if (!built.ok()) return Unsupported("ONNX's function body: {}", built.message());
  } else if (const onnx::FunctionProto* const fixed = schema.GetFunction()) {
    body = *fixed;
  } else {
    return Unsupported("ONNX has no function body for it");
  }
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.default_value.has_name()) *body.add_attribute_proto() = attribute.default_value;
  }
  return body;
}

// Whether the linked library's schema rejects valid nodes, so that only our definition checks them.
// It lacks Attention's windows and SpaceToDepth's mode, and calls a GroupNormalization deprecated.
bool OutgrowsSchema(const std::string& op, int opset) {
  return (op == "Attention" && opset >= 25) || (op == "SpaceToDepth" && opset == kNewestOpset) ||
         (op == "GroupNormalization" && opset < 21);
}

}  // namespace

bool IsDefaultDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

onnx::NodeProto BindAttributes(onnx::NodeProto node, const onnx::NodeProto& call,
                               const onnx::FunctionProto& body) {
  google::protobuf::RepeatedPtrField<onnx::AttributeProto> written;
  written.Swap(node.mutable_attribute());
  for (onnx::AttributeProto& attribute : written) {
    for (int i = 0; attribute.has_g() && i < attribute.g().node_size(); ++i) {
      onnx::NodeProto& inner = *attribute.mutable_g()->mutable_node(i);
      inner = BindAttributes(std::move(inner), call, body);
    }
    const onnx::AttributeProto* value = attribute.ref_attr_name().empty() ? &attribute : nullptr;
    for (const auto* candidates : {&call.attribute(), &body.attribute_proto()}) {
      for (const onnx::AttributeProto& candidate : *candidates) {
        if (value == nullptr && candidate.name() == attribute.ref_attr_name()) value = &candidate;
      }
    }
    if (value != nullptr) (*node.add_attribute() = *value).set_name(attribute.name());
  }
  return node;
}

int DefaultOpset(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports,
                 int otherwise) {
  // A domain may be imported several times, and nodes then bind to the highest version.
  std::int64_t highest = -1;
  for (const onnx::OperatorSetIdProto& entry : imports) {
    if (IsDefaultDomain(entry.domain()))
      highest = std::max(highest, std::clamp<std::int64_t>(entry.version(), 0, 1'000'000));
  }
  return highest < 0 ? otherwise : static_cast<int>(highest);
}

// Walks nodes, with the functions and subgraphs under them, and collects the ops that cannot run.
class OpResolver::Survey {
 public:
  explicit Survey(const OpResolver& resolver) : resolver_(resolver) {}

  const std::set<std::string>& unsupported() const { return unsupported_; }

  // Returns how many nodes these are once the model's functions are inlined.
  Result<size_t> Visit(const google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes, int opset,
                       int depth = 0) {
    GR_REQUIRE(depth <= OpContext::kMaxNesting,
               "functions call themselves, or they and subgraphs nest deeper than the limit of {}",
               OpContext::kMaxNesting);
    size_t total = 0;
    for (const onnx::NodeProto& node : nodes) {
      GR_ASSIGN(const size_t count, Visit(node, opset, depth));
      total += count;
      GR_REQUIRE(total <= kMaxNodes, "the graph has more than the limit of {} nodes", kMaxNodes);
    }
    return total;
  }

  Result<size_t> Visit(const onnx::NodeProto& node, int opset, int depth) {
    size_t own = 1;
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (!attribute.has_g()) continue;
      if (resolver_.LocalFunction(node) != nullptr) return TakesGraph(node);
      GR_ASSIGN(const size_t inner, Visit(attribute.g().node(), opset, depth + 1));
      own += inner;
    }
    if (resolver_.CustomOpFor(node) != nullptr) return own;
    if (const onnx::FunctionProto* const function = resolver_.LocalFunction(node)) {
      if (std::ranges::any_of(function->attribute_proto(), &onnx::AttributeProto::has_g))
        return TakesGraph(node);
      // By depth too, because a function may be called again from further down.
      const std::pair key(function, depth);
      if (!sizes_.contains(key)) {
        const int inner_opset = DefaultOpset(function->opset_import(), opset);
        GR_ASSIGN(const size_t size, Visit(function->node(), inner_opset, depth + 1));
        sizes_[key] = size + 1 + function->output_size();
      }
      return sizes_[key];
    }
    const std::string name = OpName(node);
    if (DefinitionOf(node) == nullptr && !HasRunnableBody(node, opset, depth)) {
      unsupported_.insert(Printable(name));
    }
    return own;
  }

 private:
  // That would be copied to wherever the function refers to it, past all limits.
  static Status TakesGraph(const onnx::NodeProto& call) {
    return Unsupported("the function {} takes a graph as an attribute", Printable(OpName(call)));
  }

  bool HasRunnableBody(const onnx::NodeProto& node, int opset, int depth) const {
    const onnx::OpSchema* const schema = resolver_.SchemaOf(node, opset);
    if (schema == nullptr || !(schema->HasFunction() || schema->HasContextDependentFunction())) {
      return false;
    }
    // The types are not known yet. If a guess builds no body, lowering gives the verdict.
    const auto body = LibraryBody(*schema, node, std::vector<SymbolicType>(node.input_size()));
    if (!body.ok()) return true;
    Survey inner(resolver_);
    return inner.Visit(body->node(), DefaultOpset(body->opset_import(), opset), depth + 1).ok() &&
           inner.unsupported_.empty();
  }

  const OpResolver& resolver_;
  std::set<std::string> unsupported_;
  std::map<std::pair<const onnx::FunctionProto*, int>, size_t> sizes_;
};

OpResolver::OpResolver(onnx::ModelProto& model, int opset, std::string file,
                       const std::vector<CustomOp>& custom_ops)
    : opset_(opset), file_(std::move(file)) {
  for (const CustomOp& op : custom_ops) custom_ops_[op.name] = DefineCustomOp(op);
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    const std::string key =
        QualifiedName(function.domain(), function.name()) + ":" + function.overload();
    functions_[key] = std::move(function);
  }
}

const onnx::OpSchema* OpResolver::SchemaOf(const onnx::NodeProto& node, int opset) const {
  return IsDefaultDomain(node.domain()) ? schemas_.Find(node.op_type(), opset) : nullptr;
}

std::shared_ptr<const OpDef> OpResolver::CustomOpFor(const onnx::NodeProto& node) const {
  // A host's own kernel for an op of ONNX Runtime comes before ours.
  const bool is_ours = node.domain() != "com.microsoft" && FindOp(OpName(node)) != nullptr;
  if (IsDefaultDomain(node.domain()) || is_ours) return nullptr;
  auto found = custom_ops_.find(OpName(node));
  if (found == custom_ops_.end()) found = custom_ops_.find(node.op_type());
  return found == custom_ops_.end() ? nullptr : found->second;
}

const onnx::FunctionProto* OpResolver::LocalFunction(const onnx::NodeProto& node) const {
  if (functions_.empty() || CustomOpFor(node) != nullptr) return nullptr;
  const auto found = functions_.find(OpName(node) + ":" + node.overload());
  return found == functions_.end() ? nullptr : &found->second;
}

Status OpResolver::CheckSupport(const onnx::GraphProto& graph) const {
  Survey survey(*this);
  GR_TRY(survey.Visit(graph.node(), opset_).status());
  const std::set<std::string>& names = survey.unsupported();
  if (names.empty()) return {};
  return Unsupported("unsupported ops: {}", Join(std::vector(names.begin(), names.end())));
}

bool OpResolver::RunsThroughFunctionBody(const std::string& op) const {
  onnx::NodeProto node;
  node.set_op_type(op);
  const onnx::OpSchema* const schema = SchemaOf(node, opset_);
  if (schema == nullptr || FindOp(op) != nullptr) return false;
  for (int i = 0; i < schema->min_input(); ++i) node.add_input("x");
  node.add_output("y");
  for (const auto& [name, attribute] : schema->attributes()) {
    if (attribute.required && attribute.type != onnx::AttributeProto::INT) return false;
    if (attribute.required) *node.add_attribute() = onnx::MakeAttribute(name, std::int64_t{1});
  }
  Survey survey(*this);
  return survey.Visit(node, opset_, 0).ok() && survey.unsupported().empty();
}

Status OpResolver::Resolve(const onnx::NodeProto& proto, int opset, Node& node) const {
  node.op = OpName(proto);
  node.opset = opset;
  const onnx::OpSchema* const schema = SchemaOf(proto, opset);
  if (schema != nullptr && !OutgrowsSchema(node.op, opset)) {
    const Status verified = CatchExceptions([&] {
      schema->Verify(proto);
      return Status();
    });
    GR_REQUIRE(verified.ok(), "{}", verified.message());
  }
  node.def = CustomOpFor(proto);
  if (node.def == nullptr) node.def = DefinitionOf(proto);
  if (node.def != nullptr) {
    GR_ASSIGN(node.attributes, ImportAttributes(proto, file_, /*skips_graphs=*/node.def->kind ==
                                                                  OpDef::Kind::kFlow));
    return {};
  }
  if (schema == nullptr) return Unsupported("unsupported op: {}", Printable(node.op));

  auto lower = [self = shared_from_this(), proto, schema](OpContext& op) -> Status {
    op.ReadAllAttributes();
    std::vector<SymbolicType> types;
    types.reserve(op.inputs().size());
    for (size_t i = 0; i < op.inputs().size(); ++i) types.push_back(op.type(i));
    const LibraryCall call;
    GR_TRY(call.Check());
    GR_ASSIGN(const onnx::FunctionProto body, LibraryBody(*schema, proto, types));
    return self->Inline(op, proto, body, op.opset());
  };
  node.def = std::make_shared<OpDef>(node.op, 0, proto.input_size(), std::move(lower));
  GR_ASSIGN(node.attributes, ImportAttributes(proto, file_, /*skips_graphs=*/true));  // For saving.
  return {};
}

Status OpResolver::Inline(OpContext& op, const onnx::NodeProto& call,
                          const onnx::FunctionProto& body, int opset) const {
  opset = DefaultOpset(body.opset_import(), opset);
  std::unordered_map<std::string, ValueId> values = {{"", ValueId()}};
  for (int i = 0; i < body.input_size(); ++i) values.emplace(body.input(i), op.in(i));
  for (const onnx::NodeProto& written : body.node()) {
    Node node;
    GR_TRY(Resolve(BindAttributes(written, call, body), opset, node));
    OpCall inner{node.def.get(),
                 opset,
                 {},
                 std::move(node.attributes),
                 static_cast<size_t>(written.output_size())};
    for (const std::string& name : written.input()) {
      GR_REQUIRE(values.contains(name), "its function body reads {} before anything provides it",
                 Quoted(name));
      inner.inputs.push_back(values[name]);
    }
    const Result<std::vector<ValueId>> results = op.Call(inner);
    GR_TRY(results.status().In(Format("{} in its function body", Printable(node.op))));
    for (int i = 0; i < written.output_size(); ++i) {
      if ((*results)[i].valid()) values.emplace(written.output(i), (*results)[i]);
    }
  }
  std::vector<ValueId> outputs;
  for (const std::string& name : body.output()) outputs.push_back(values[name]);
  return op.Return(outputs);
}

}  // namespace greenroom
