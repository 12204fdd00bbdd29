// A witness's HTTP routes, for one ledger. Nothing that they give is trusted.

import { messageOf } from "../errors.js";
import { Connections, ConnectionWentIdle, readBody } from "../link/http.js";
import { proxyFor } from "../link/tunnel.js";
import { parseHash, quoted, sha256, utf8 } from "../tlog/bytes.js";
import { extend, subtrees, type Tree } from "../tlog/merkle.js";
import { type Checkpoint, parseCheckpoint, parseNote } from "../tlog/note.js";

/** The most leaves that one request may ask for. */
export const MAX_LEAVES = 4096;
const ANSWER_BYTES = 1 << 20;
const TIMEOUT_MS = 10_000;

/** The witness cannot be reached. Any other error of a call says that its answer is of no use. */
export class NoAnswer extends Error {}

export class Witness {
  readonly #prefix: string;
  readonly #connections: Connections;

  constructor(
    readonly url: string,
    origin: string,
    authorities: string | undefined,
  ) {
    this.#prefix = `${url}/${sha256(origin).toString("hex")}/goal`;
    this.#connections = new Connections({ ca: authorities }, proxyFor(new URL(url)));
  }

  async checkpoint(goal: string): Promise<Checkpoint> {
    return parseCheckpoint(parseNote(await this.#get(`${goal}/checkpoint`)));
  }

  /** Some leaf hashes of a goal, and the tree that they make with what came before them. */
  async leaves(goal: string, start: number, end: number): Promise<{ leaves: Buffer[]; tree: Tree }> {
    const frontier = await this.#hashes(`${goal}/leaves/${start}/${end}`);
    const leaves = frontier.splice(subtrees(start));
    if (leaves.length !== end - start) throw new Error("it gave too many hashes, or too few");
    return { leaves, tree: extend(start, frontier, leaves) };
  }

  async consistency(goal: string, earlier: number, later: number): Promise<Buffer[]> {
    return earlier < later ? this.#hashes(`${goal}/consistency/${earlier}/${later}`) : [];
  }

  proof(goal: string, index: number): Promise<string> {
    return this.#get(`${goal}/proof/${index}`);
  }

  close(): void {
    this.#connections.close();
  }

  async #hashes(route: string): Promise<Buffer[]> {
    return (await this.#get(route)).split("\n").filter(Boolean).map(parseHash);
  }

  async #get(route: string): Promise<string> {
    let status: number | undefined;
    let body: Buffer;
    try {
      const signal = AbortSignal.timeout(TIMEOUT_MS);
      const response = await this.#connections.send(`${this.#prefix}/${route}`, { signal });
      [status, body] = [response.statusCode, await readBody(response, ANSWER_BYTES)];
    } catch (error) {
      if (error instanceof ConnectionWentIdle) return this.#get(route);
      throw new NoAnswer(messageOf(error));
    }
    if (status !== 200) throw new Error(`it answers ${status}: ${quoted(body.toString().trim())}`);
    return utf8(body);
  }
}
