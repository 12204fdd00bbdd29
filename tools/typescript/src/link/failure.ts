// Why a call to the ledger failed, as a gRPC status.

import type { IncomingMessage } from "node:http";

import { BinaryReader } from "@bufbuild/protobuf/wire";

import { quoted } from "../tlog/bytes.js";

export const PROTOBUF = "application/x-protobuf";

export const Code = {
  UNKNOWN: 2,
  INVALID_ARGUMENT: 3,
  ALREADY_EXISTS: 6,
  PERMISSION_DENIED: 7,
  ABORTED: 10,
  OUT_OF_RANGE: 11,
  UNAVAILABLE: 14,
  UNAUTHENTICATED: 16,
} as const;

// For an answer with no status in it, which comes from something in front of the ledger.
const BY_HTTP_STATUS = new Map<number, number>([
  [401, Code.UNAUTHENTICATED],
  [403, Code.PERMISSION_DENIED],
  [502, Code.UNAVAILABLE],
  [503, Code.UNAVAILABLE],
  [504, Code.UNAVAILABLE],
]);

// The TLS alerts by which a server refuses a client's certificate, as OpenSSL words them.
const CERTIFICATE_ALERT = /alert ([a-z ]*certificate|unknown ca|access denied|decrypt error)/;

export class Failure extends Error {
  /** The credential or the ledger in use has changed since the call began. It is no cause for alarm: call again. */
  isStale = false;

  constructor(
    readonly code: number,
    message: string,
    /** The request was allowed before, and may not go ahead now. */
    readonly isOvertaken = false,
  ) {
    super(message);
  }

  /** Whether the ledger has refused the credential that the call was made with. */
  get refusesCredential(): boolean {
    return this.code === Code.UNAUTHENTICATED || this.code === Code.PERMISSION_DENIED;
  }

  /** Whether the TLS handshake has failed over the certificate that the call was made with. */
  get refusesCertificate(): boolean {
    return this.code === Code.UNAVAILABLE && CERTIFICATE_ALERT.test(this.message);
  }

  /** Whether the ledger refuses the credential that the client has now. */
  get isUnauthorized(): boolean {
    return !this.isStale && this.refusesCredential;
  }
}

interface Status {
  code?: unknown;
  message?: unknown;
}

/** The failure that a response other than 200 tells of. */
export function failureIn({ statusCode = 0, headers }: IncomingMessage, body: Buffer): Failure {
  let status: Status = {};
  try {
    status = headers["content-type"] === PROTOBUF ? readStatus(body) : { ...JSON.parse(body.toString()) };
  } catch {
    // The HTTP status is all that there is to go by.
  }
  if (typeof status.code === "number" && typeof status.message === "string") {
    return new Failure(status.code, status.message, "counterfoil-overtaken" in headers);
  }
  const said = `it answers ${statusCode}: ${quoted(body.toString().trim())}`;
  return new Failure(BY_HTTP_STATUS.get(statusCode) ?? Code.UNKNOWN, said);
}

/** Reads a `google.rpc.Status`. */
function readStatus(body: Buffer): Status {
  const status: Status = {};
  const reader = new BinaryReader(body);
  while (reader.pos < reader.len) {
    const [field, type] = reader.tag();
    if (field === 1) status.code = reader.int32();
    else if (field === 2) status.message = reader.string();
    else reader.skip(type);
  }
  return status;
}
