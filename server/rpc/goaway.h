#pragma once

namespace grpc {
class Server;
}  // namespace grpc

namespace kerf {

// Tells each connection to take no more calls, and still serves those that cross that on the wire.
// grpc::Server::Shutdown would cancel them, and stock clients do not send them again.
void SendGoaways(grpc::Server& server);

}  // namespace kerf
