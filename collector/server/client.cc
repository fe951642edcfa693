#include "collector/server/client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <chrono>

#include "collector/server/access.h"
#include "proto/hosts.grpc.pb.h"
#include "proto/hosts.h"

namespace stallwatch {
namespace {

constexpr std::chrono::seconds kPatience(3);
// By default, gRPC waits up to two minutes before it tries to connect again.
constexpr int kLongestBackoffMs = 1000;

}  // namespace

struct HostClient::Connection {
  std::unique_ptr<pb::Hosts::Stub> stub;
};

HostClient::HostClient(const std::string& server, std::string token, const std::string& trusted_certificates)
    : connection_(std::make_unique<Connection>()), token_(std::move(token)) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kLargestHostMessage);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kLongestBackoffMs);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A cluster's HTTP proxy leads to the internet, while the server is inside the cluster.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto credentials = trusted_certificates.empty()
                               ? grpc::InsecureChannelCredentials()
                               : grpc::SslCredentials({.pem_root_certs = trusted_certificates});
  connection_->stub =
      pb::Hosts::NewStub(grpc::CreateCustomChannel("dns:///" + server, credentials, arguments));
}

HostClient::~HostClient() = default;

pb::ServerReply HostClient::Exchange(const pb::HostUpdate& update) const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kPatience);
  if (!token_.empty()) context.AddMetadata(kTokenKey, std::string(kTokenScheme) + token_);
  pb::ServerReply reply;
  if (const grpc::Status status = connection_->stub->Exchange(&context, update, &reply); !status.ok()) {
    reply.Clear();
    reply.set_problem(status.error_message().empty() ? "the call failed" : status.error_message());
  }
  return reply;
}

}  // namespace stallwatch
