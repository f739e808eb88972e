// Writes what the launcher received into `report`, in the order of toy_project.REPORT_FIELDS.
#include "generated/toy_cpu_variant.h"
#include "generated/toy_cpu_variant_types.h"

namespace toy {

void launch(const Args& args, DLDevice) {
  ffi::require(args.number != 13, "number is ", args.number, " with a report of ",
               args.report.dtype);
  if (args.number == 14) throw std::bad_alloc();
  const int64_t fields[] = {
      variant::kMark,   sizeof(variant::Word),
      args.x.present,   reinterpret_cast<int64_t>(args.x.data),
      args.x.stride[0], static_cast<int64_t>(args.x.dtype),
      args.y.stride[0], args.y.stride[1],
      args.rows,        args.columns,
      args.groups,      args.number,
      args.flag,        static_cast<int64_t>(args.factor * 100),
  };
  ffi::require(args.fields * sizeof(int64_t) == sizeof fields, "report has the wrong size");
  std::memcpy(args.report.data, fields, sizeof fields);
}

}  // namespace toy
