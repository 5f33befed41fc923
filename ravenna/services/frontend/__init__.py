"""The frontend role: it authenticates each request, over HTTP or gRPC, and passes it on."""
