version: v2
clean: true
inputs:
  - directory: ../../proto
    paths: [../../proto/counterfoil/event, ../../proto/counterfoil/ledger]
plugins:
  - local: protoc-gen-es
    out: src/generated
    opt: [target=ts, import_extension=js]
