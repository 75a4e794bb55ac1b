# Run by "go generate ./internal/pluginwire". The output is committed, so that
# building the gateway needs none of these tools.
version: v2
inputs:
  - directory: ../internal/pluginwire/pb
plugins:
  - local: [go, tool, protoc-gen-go]
    out: ../internal/pluginwire/pb
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-go-grpc]
    out: ../internal/pluginwire/pb
    opt: paths=source_relative
