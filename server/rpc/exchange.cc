#include "narrowcast/server/rpc/exchange.h"

#include <algorithm>
#include <utility>

#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/messages.h"

namespace narrowcast::server {
namespace {

DataType KnownType(int value) {
  return static_cast<DataType>(v1::DataType_IsValid(value) ? value : 0);
}

}  // namespace

absl::Status CheckRegionsOffered(const Backend& backend, bool local) {
  if (backend.regions.directory().empty()) {
    return absl::FailedPreconditionError("regions are off; start the server with --region_dir");
  }
  if (!local) return absl::PermissionDeniedError("regions are offered only on a Unix socket");
  return absl::OkStatus();
}

void Exchange::NoteArrival() {
  record_.request_bytes = received_bytes_ = static_cast<int64_t>(message_.Length());
  if (route_.streamed) started_ = absl::Now();  // Until now the stream may only have been idle.
}

absl::Status Exchange::Inflate() {
  received_bytes_ = 0;
  return server::Inflate(message_, backend_.options.max_message_bytes + kMessageSlackBytes);
}

// MakeJob copies and checks each given scale and any importance, factors a wide window, and
// computes the scales for given ranges or empty blocks.
bool Exchange::is_slow_to_prepare() const {
  constexpr int64_t kMostQuickBlocks = 4096;
  const bool touches_blocks = conversion_.scaled.rule == ScaleRule::kGiven ||
                              conversion_.has_ranges || conversion_.elements() == 0;
  constexpr int64_t kMostQuickImportance = int64_t{1} << 17;
  return compressed() || has_wide_window() ||
         internal::ImportanceElements(conversion_.scaled.search) > kMostQuickImportance ||
         (touches_blocks && conversion_.scaled.grid.blocks > kMostQuickBlocks);
}

absl::StatusOr<int64_t> Exchange::Accept() {
  const auto message_bytes = static_cast<int64_t>(message_.Length());
  if (route_.streamed) {
    v1::ConvertStreamRequest wrapper;
    ABSL_RETURN_IF_ERROR(Parse(message_, kMessageSlackBytes, wrapper));
    ABSL_RETURN_IF_ERROR(Read(wrapper.piece()));
  } else {
    v1::ConvertRequest message;
    ABSL_RETURN_IF_ERROR(Parse(message_, kMessageSlackBytes, message));
    ABSL_RETURN_IF_ERROR(Read(message));
  }
  const auto input_bytes = static_cast<int64_t>(request_.input.data.size());
  const int64_t scale_bytes = conversion_.returned_scale_bytes();
  ABSL_RETURN_IF_ERROR(CheckSize("input.data has ", input_bytes));
  ABSL_RETURN_IF_ERROR(CheckSize(
      scale_bytes > 0 ? "the output and its scales would have " : "the output would have ",
      InlineOutputBytes() + scale_bytes));
  needed_bytes_ = message_bytes + InlineOutputBytes() + engine::ScaleStore::PeakBytes(conversion_);
  return needed_bytes_;
}

absl::Status Exchange::Read(const v1::ConvertRequest& message) {
  record_.cast = {KnownType(message.input().dtype()), KnownType(message.output_dtype())};
  ABSL_ASSIGN_OR_RETURN(engine::Request request, wire::FromProto(message));
  absl::StatusOr<engine::Conversion> conversion = engine::Describe(request);
  // A request that is refused is not kept, since nothing has been charged for it.
  if (!conversion.ok()) return conversion.status();
  request_ = std::move(request);
  conversion_ = *std::move(conversion);
  record_.elements = conversion_.elements();
  ABSL_RETURN_IF_ERROR(FindRegions(message));
  if (has_wide_window() &&
      (input_span_.bytes.home() != nullptr || output_span_.bytes.home() != nullptr)) {
    return absl::UnimplementedError(
        "feedback along whole rows runs on the CPU, so it takes no region of GPU memory");
  }
  return absl::OkStatus();
}

absl::Status Exchange::CheckSize(std::string_view what, int64_t bytes) const {
  const int64_t limit = backend_.options.max_message_bytes;
  if (bytes <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      what, bytes, " bytes, but --max_message_bytes is ", limit, "; send the tensor in pieces"));
}

int64_t Exchange::InlineOutputBytes() const {
  return output_region_ ? 0 : conversion_.output_bytes();
}

absl::Status Exchange::Find(const v1::RegionSpan& wanted, std::string_view field, DataType type,
                            Span& span) const {
  ABSL_RETURN_IF_ERROR(CheckRegionsOffered(backend_, route_.local));
  span.region = backend_.regions.Find(wanted.handle());
  if (span.region == nullptr) {
    return absl::NotFoundError(absl::StrCat(field, ".handle is unknown, or has been released"));
  }
  const engine::SharedMemory& memory = span.region->memory();
  const auto size = static_cast<uint64_t>(memory.view().size);
  if (wanted.offset() > size || wanted.length() > size - wanted.offset()) {
    return Invalid(field, " has offset ", wanted.offset(), " and length ", wanted.length(),
                   ", but the region has ", size, " bytes");
  }
  // A misaligned access is a fault that a GPU does not recover from.
  if (const int64_t element = ByteSize(type, 1); wanted.offset() % element != 0) {
    return Invalid(field, ".offset is ", wanted.offset(), ", but ", Name(type),
                   " needs a multiple of ", element);
  }
  span.bytes = {memory, static_cast<int64_t>(wanted.offset()),
                static_cast<int64_t>(wanted.length())};
  return absl::OkStatus();
}

absl::Status Exchange::FindRegions(const v1::ConvertRequest& message) {
  const v1::RegionSpan& input = message.input().region();
  const v1::RegionSpan& output = message.output_region();
  if (message.input().has_region()) {
    ABSL_RETURN_IF_ERROR(Find(input, "input.region", conversion_.cast().from, input_span_));
  }
  if (!message.has_output_region()) return CheckIntact();
  ABSL_RETURN_IF_ERROR(Find(output, "output_region", conversion_.cast().to, output_span_));
  const int64_t needed = conversion_.output_bytes();
  if (output_span_.bytes.size() < needed) {
    return Invalid("output_region has ", output.length(), " bytes, but shape ",
                   ShapeToString(conversion_.shape), " of ", Name(conversion_.cast().to), " needs ",
                   needed);
  }
  output_span_.bytes = output_span_.bytes.Subrange(0, needed);
  output_region_ = output;
  output_region_->set_length(needed);
  if (input_span_.region == output_span_.region &&
      std::max(input.offset(), output.offset()) <
          std::min(input.offset() + input.length(), output.offset() + needed)) {
    return Invalid("output_region overlaps input.region");
  }
  const engine::Device* const from = input_span_.bytes.home();
  const engine::Device* const to = output_span_.bytes.home();
  if (from != nullptr && to != nullptr && from != to) {
    return Invalid("input.region is on ", from->info().name, " and output_region on ",
                   to->info().name, ", but they must be on one GPU");
  }
  return CheckIntact();
}

absl::Status Exchange::CheckIntact() const {
  for (const Span* span : {&input_span_, &output_span_}) {
    if (span->region != nullptr) ABSL_RETURN_IF_ERROR(span->region->CheckIntact());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<engine::Job>> Exchange::MakeJob(engine::Job::Done done) {
  ABSL_RETURN_IF_ERROR(scales_.Load(conversion_, request_.scaling));
  request_.scaling.importance.reset();
  scales_.FactorWideWindow(cpu::internal::InTurn);
  engine::Task task = scales_.MakeTask(request_, input_span_.bytes, output_span_.bytes);
  if (input_span_.region == nullptr) {
    task.input =
        engine::TensorBytes(std::exchange(request_.input.data, {}), backend_.receive_memory.get());
  }
  if (output_span_.region == nullptr) {
    output_ = engine::Allocate(conversion_.output_bytes());
    task.output = {output_.get(), conversion_.output_bytes()};
  }
  return std::make_shared<engine::Job>(std::move(task), std::move(done));
}

absl::StatusOr<int64_t> Exchange::WriteReply(const engine::JobResult& result) {
  ABSL_RETURN_IF_ERROR(CheckIntact());
  engine::Result whole = scales_.TakeResult(request_, conversion_, result.totals,
                                            NamesOf(batcher().devices(), result.devices));
  whole.output = {request_.to, std::move(request_.input.shape),
                  engine::ToCord(std::move(output_), InlineOutputBytes())};
  request_ = {};
  v1::ConvertResponse response = wire::ToProto(whole);
  if (output_region_) *response.mutable_output()->mutable_region() = *output_region_;
  if (route_.streamed) {
    v1::ConvertStreamResponse wrapper;
    *wrapper.mutable_piece() = std::move(response);
    ABSL_RETURN_IF_ERROR(Serialize(wrapper, message_));
  } else {
    ABSL_RETURN_IF_ERROR(Serialize(response, message_));
  }

  record_.counts = result.totals.counts;
  record_.queued = result.queued;
  record_.total = absl::Now() - started_;
  return InlineOutputBytes() + conversion_.returned_scale_bytes();
}

}  // namespace narrowcast::server
