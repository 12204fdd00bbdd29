// Runs the verifier on one set of files, so that the page stays alive meanwhile.
// @ts-check

/** @param {MessageEvent<{program: WebAssembly.Module, request: object, files: File[]}>} event */
async function check({ data: { program, request, files } }) {
  const instance = await WebAssembly.instantiate(program);
  const verifier = /** @type {{memory: WebAssembly.Memory, room(bytes: number): number, check(): number, answer(): number}} */ (
    /** @type {unknown} */ (instance.exports)
  );
  for (const part of [new Blob([JSON.stringify(request)]), ...files]) {
    const bytes = new Uint8Array(await part.arrayBuffer());
    // An address is unsigned, and the memory moves as it grows.
    const address = verifier.room(bytes.length) >>> 0;
    new Uint8Array(verifier.memory.buffer, address).set(bytes);
  }
  const length = verifier.check();
  return JSON.parse(new TextDecoder().decode(new Uint8Array(verifier.memory.buffer, verifier.answer() >>> 0, length)));
}

addEventListener("message", (event) => check(event).then(postMessage, reportError));
