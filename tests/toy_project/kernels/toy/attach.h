// Reports the size and the first bytes of the cubin that was attached.
namespace toy {

const void* attached_cubin;
size_t attached_size;

void attach(const void* cubin, size_t size) {
  attached_cubin = cubin;
  attached_size = size;
}

void launch(const Args& args, DLDevice) {
  auto* report = static_cast<int64_t*>(args.report.data);
  report[0] = attached_size;
  std::memcpy(report + 1, attached_cubin, sizeof(int64_t));
}

}  // namespace toy
