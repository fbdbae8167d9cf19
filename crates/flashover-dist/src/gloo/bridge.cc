// Gloo behind a C interface, which binding.rs declares. No exception crosses it.

#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <thread>
#include <unordered_set>

#include <gloo/allgather.h>
#include <gloo/allreduce.h>
#include <gloo/broadcast.h>
#include <gloo/common/error.h>
#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

namespace {

using namespace std::chrono_literals;
using gloo::transport::Pair;
using gloo::transport::UnboundBuffer;
using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;
using Lock = std::unique_lock<std::mutex>;

enum Code : int32_t { kDone, kFailed, kPeerLeft, kPeerIsSilent };

struct Outcome {
  Code code;
  int32_t peer;
  char text[512];
};

struct PeerError {
  Code code;
  int peer;
};

// One send or receive.
struct Transfer {
  int peer;
  bool sends;
  std::unique_ptr<UnboundBuffer> buffer;
};

// Gloo's TCP transport, with waits that notice a lost peer.
//
// When a connection breaks, Gloo wakes the transfers that have yet to begin on it. One that is
// under way sleeps until its timeout. So each connection keeps a receive that never begins, and a
// thread wakes every wait a few times a second to look at that.
class Transport final : public gloo::transport::Context {
 public:
  explicit Transport(std::shared_ptr<Context> tcp)
      : Context(tcp->rank, tcp->size), tcp_(tcp), sentinels_(size), watcher_([this] { watch(); }) {}

  ~Transport() override {
    close();
    watcher_.join();
  }

  std::unique_ptr<Pair>& getPair(int peer) override { return tcp_->getPair(peer); }
  std::unique_ptr<Pair>& createPair(int peer) override { return tcp_->createPair(peer); }
  std::unique_ptr<UnboundBuffer> createUnboundBuffer(void* data, size_t bytes) override;

  void connect(int peer, const std::vector<char>& address) {
    constexpr uint64_t kUnusedSlot = ~uint64_t{0};
    getPair(peer)->connect(address);
    sentinels_[peer] = start(peer, false, kUnusedSlot, nullptr, 0).buffer;
  }

  Transfer start(int peer, bool sends, uint64_t slot, void* data, size_t bytes) {
    auto buffer = tcp_->createUnboundBuffer(data, bytes);
    try {
      sends ? buffer->send(peer, slot) : buffer->recv(peer, slot);
    } catch (const gloo::IoException&) {
      throw PeerError{kPeerLeft, peer};
    }
    return {peer, sends, std::move(buffer)};
  }

  void finish(Transfer& transfer, milliseconds timeout) {
    const auto deadline = Clock::now() + timeout;
    const Waiting waiting(*this, transfer);
    auto& buffer = *transfer.buffer;
    try {
      // Without time, a wait succeeds if the peer did its part before it left, and throws if not.
      while (!(transfer.sends ? buffer.waitSend(timeout) : buffer.waitRecv(timeout))) {
        const auto left = std::chrono::ceil<milliseconds>(deadline - Clock::now());
        timeout = has_lost(transfer.peer) ? 0ms : std::max(left, 0ms);
      }
    } catch (const gloo::IoException&) {
      throw PeerError{Clock::now() < deadline ? kPeerLeft : kPeerIsSilent, transfer.peer};
    }
  }

  // Has the watcher close every connection.
  void close() {
    Lock lock(state_);
    closed_ = true;
    closing_.notify_one();
  }

 private:
  struct Waiting {
    Waiting(Transport& transport, Transfer& transfer) : transport(transport), transfer(transfer) {
      Lock lock(transport.state_);
      transport.waiting_.insert(&transfer);
    }
    ~Waiting() {
      Lock lock(transport.state_);
      transport.waiting_.erase(&transfer);
    }
    Transport& transport;
    Transfer& transfer;
  };

  bool has_lost(int peer) {
    Lock lock(state_);
    try {
      // An aborted wait returns at once, unless the connection has left it an exception.
      sentinels_[peer]->abortWaitRecv();
      sentinels_[peer]->waitRecv(1ms);
      return closed_;
    } catch (const gloo::IoException&) {
      return true;
    }
  }

  void wake_waiting() {
    for (auto* transfer : waiting_) {
      transfer->sends ? transfer->buffer->abortWaitSend() : transfer->buffer->abortWaitRecv();
    }
  }

  void watch() {
    Lock lock(state_);
    while (!closing_.wait_for(lock, 200ms, [this] { return closed_; })) wake_waiting();
    lock.unlock();
    try {
      // A timeout closes the connections in order. Pair::close would drop what was already sent.
      tcp_->createUnboundBuffer(nullptr, 0)->waitRecv(0ms);
    } catch (const gloo::IoException&) {
    }
    lock.lock();
    wake_waiting();
  }

  const std::shared_ptr<Context> tcp_;
  std::vector<std::unique_ptr<UnboundBuffer>> sentinels_;
  std::mutex state_;
  std::condition_variable closing_;
  std::unordered_set<Transfer*> waiting_;
  bool closed_ = false;
  std::thread watcher_;
};

// What Gloo's algorithms send from and receive into. Transfers are finished in their order.
class Buffer final : public UnboundBuffer {
 public:
  Buffer(Transport& transport, void* data, size_t bytes)
      : UnboundBuffer(data, bytes), transport_(transport) {}

  void send(int peer, uint64_t slot, size_t offset, size_t bytes) override {
    sends_.push_back(start(peer, true, slot, offset, bytes));
  }
  void recv(int peer, uint64_t slot, size_t offset, size_t bytes) override {
    receives_.push_back(start(peer, false, slot, offset, bytes));
  }
  bool waitSend(int* peer, milliseconds timeout) override { return finish(sends_, peer, timeout); }
  bool waitRecv(int* peer, milliseconds timeout) override {
    return finish(receives_, peer, timeout);
  }

  // No collective calls these.
  void recv(std::vector<int>, uint64_t, size_t, size_t) override { GLOO_THROW("unsupported"); }
  void abortWaitSend() override { GLOO_THROW("unsupported"); }
  void abortWaitRecv() override { GLOO_THROW("unsupported"); }

 private:
  Transfer start(int peer, bool sends, uint64_t slot, size_t offset, size_t bytes) {
    if (bytes == kUnspecifiedByteCount) bytes = size - offset;
    return transport_.start(peer, sends, slot, static_cast<char*>(ptr) + offset, bytes);
  }

  bool finish(std::deque<Transfer>& transfers, int* peer, milliseconds timeout) {
    transport_.finish(transfers.at(0), timeout);
    if (peer) *peer = transfers.front().peer;
    transfers.pop_front();
    return true;
  }

  Transport& transport_;
  std::deque<Transfer> sends_, receives_;
};

std::unique_ptr<UnboundBuffer> Transport::createUnboundBuffer(void* data, size_t bytes) {
  return std::make_unique<Buffer>(*this, data, bytes);
}

// A rank that listens for each of the others.
class Ranks final : public gloo::Context {
 public:
  Ranks(const char* address, int rank, int size, milliseconds timeout) : Context(rank, size) {
    setTimeout(timeout);
    device_ = gloo::transport::tcp::CreateDevice(address);
    auto tcp = device_->createContext(rank, size);
    // A pair waits five times this long to be connected.
    tcp->setTimeout(timeout / 5 + 1ms);
    transportContext_ = std::make_shared<Transport>(tcp);
    for (int peer = 0; peer < size; peer++) {
      if (peer != rank) transport().createPair(peer);
    }
  }

  Transport& transport() { return static_cast<Transport&>(*transportContext_); }
};

using Handle = std::shared_ptr<Ranks>;
using Sum = void (*)(void* sums, const void* first, const void* second, size_t count);

template <typename Work>
void attempt(Outcome* outcome, Work work) noexcept {
  try {
    work();
  } catch (const PeerError& error) {
    outcome->code = error.code;
    outcome->peer = error.peer;
  } catch (const std::exception& error) {
    outcome->code = kFailed;
    std::snprintf(outcome->text, sizeof outcome->text, "%s", error.what());
  }
}

}  // namespace

extern "C" {

void flashover_gloo_listen(const char* address, int rank, int size, int64_t timeout_ms,
                           Handle** ranks, Outcome* outcome) {
  attempt(outcome, [&] {
    *ranks = new Handle(std::make_shared<Ranks>(address, rank, size, milliseconds(timeout_ms)));
  });
}

// `length` holds the room at `address`, and then what was used of it.
void flashover_gloo_address(const Handle* ranks, int peer, char* address, size_t* length,
                            Outcome* outcome) {
  attempt(outcome, [&] {
    const auto bytes = (*ranks)->getPair(peer)->address().bytes();
    if (bytes.size() > *length) GLOO_THROW("an address is too long");
    std::memcpy(address, bytes.data(), *length = bytes.size());
  });
}

void flashover_gloo_connect(const Handle* ranks, int peer, const char* address, size_t length,
                            Outcome* outcome) {
  attempt(outcome, [&] { (*ranks)->transport().connect(peer, {address, address + length}); });
}

void flashover_gloo_all_reduce(const Handle* ranks, uint32_t tag, void* values, size_t count,
                               size_t width, Sum sum, Outcome* outcome) {
  attempt(outcome, [&] {
    gloo::AllreduceOptions options(*ranks);
    // The type only gives the width.
    if (width == 2) options.setOutput(static_cast<uint16_t*>(values), count);
    if (width == 4) options.setOutput(static_cast<uint32_t*>(values), count);
    if (width == 8) options.setOutput(static_cast<uint64_t*>(values), count);
    options.setReduceFunction(sum);
    options.setTag(tag);
    gloo::allreduce(options);
  });
}

void flashover_gloo_broadcast(const Handle* ranks, uint32_t tag, char* bytes, size_t length,
                              int root, Outcome* outcome) {
  attempt(outcome, [&] {
    gloo::BroadcastOptions options(*ranks);
    options.setOutput(bytes, length);
    options.setRoot(root);
    options.setTag(tag);
    gloo::broadcast(options);
  });
}

// `all` holds this rank's part already.
void flashover_gloo_all_gather(const Handle* ranks, uint32_t tag, char* all, size_t length,
                               Outcome* outcome) {
  attempt(outcome, [&] {
    gloo::AllgatherOptions options(*ranks);
    options.setOutput(all, length);
    options.setTag(tag);
    gloo::allgather(options);
  });
}

void flashover_gloo_close(const Handle* ranks) { (*ranks)->transport().close(); }

void flashover_gloo_free(Handle* ranks) { delete ranks; }

}  // extern "C"
