// Autograd and autocast ask torch's CUDA runtime a few questions. These answers are all that they need.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace {
const c10::Device only_gpu(c10::kCUDA, 0);

struct OneStream : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device getDevice() const override { return only_gpu; }
  c10::Device exchangeDevice(c10::Device) const override { return only_gpu; }
  c10::Stream getStream(c10::Device) const noexcept override { return c10::Stream(c10::Stream::DEFAULT, only_gpu); }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
};

struct AlreadyStarted : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  long versionRuntimeCuDNN() const override { return 0; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
};

const bool installed = [] {
  c10::impl::registerDeviceGuard(c10::kCUDA, new OneStream);
  // torch has made its own hooks by now, and offers no way to replace them.
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) AlreadyStarted;
  return true;
}();
}  // namespace
