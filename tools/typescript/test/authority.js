// Certificates, made by OpenSSL's command line.

import { join } from "node:path";

import { folder, output } from "./services.js";

const CURVE = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1"];

/** A trust domain's authority. It gives the files of a workload, as SPIRE's helper writes them. */
export async function authority() {
  const [tlsCa, key] = [join(folder(), "bundle.pem"), join(folder(), "key.pem")];
  await output("openssl", ["req", "-x509", ...CURVE, "-subj", "/CN=authority", "-keyout", key, "-out", tlsCa]);
  return async (name, ...hosts) => {
    const [tlsCert, tlsKey] = [join(folder(), "svid.pem"), join(folder(), "svid_key.pem")];
    const names = [`subjectAltName=URI:spiffe://example.org/${name}`, ...hosts].join();
    const leaf = ["-subj", "/O=SPIRE", "-addext", "basicConstraints=CA:FALSE", "-addext", names];
    await output("openssl", [
      "req",
      "-x509",
      ...CURVE,
      ...leaf,
      "-CA",
      tlsCa,
      "-CAkey",
      key,
      "-keyout",
      tlsKey,
      "-out",
      tlsCert,
    ]);
    return { tlsCa, tlsCert, tlsKey };
  };
}
