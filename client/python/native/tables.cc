// The engine's tables as JSON. The package keeps a copy, since its clients need no native module.
#include "narrowcast/client/python/native/functions.h"
#include "narrowcast/files/json.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/schemes.h"

namespace narrowcast::python {

PyObject* DumpTables(PyObject* /*arguments*/) {
  using files::Json;
  const auto aliases = [](const internal::Vocabulary& values) {
    Json meanings = Json::object();
    for (const auto& [alias, meaning] : values.aliases) meanings[alias] = meaning;
    return meanings;
  };
  Json tables = {{"type_aliases", aliases(internal::TypeVocabulary())}};
  for (const internal::ModeOption& option : internal::ModeOptions()) {
    tables["modes"].push_back({{"key", option.key}, {"aliases", aliases(option.values)}});
  }
  for (const Scheme& scheme : Schemes()) {
    const size_t rank = scheme.blocks == Scheme::Blocks::kTile ? 2 : 1;
    tables["schemes"].push_back({{"name", scheme.name},
                                 {"dtype", Name(scheme.dtype)},
                                 {"rule", Name(scheme.rule)},
                                 {"last_block", scheme.BlockShape(rank)},
                                 {"per_channel", scheme.blocks == Scheme::Blocks::kChannel}});
  }
  return PyUnicode_FromString(files::Dump(tables).c_str());
}

}  // namespace narrowcast::python
