// The mathematics, held against its definitions.

import assert from "node:assert/strict";
import { createHash, generateKeyPairSync, sign } from "node:crypto";
import { test } from "node:test";

import { internal } from "./cast.js";

const { Broken, Round } = await internal("safeguards/promises");
const { NoAnswer } = await internal("safeguards/witness");
const { VerifierKey } = await internal("tlog/keys");
const { extend, verifyConsistency, verifyInclusion } = await internal("tlog/merkle");
const { parseCheckpoint, parseNote, signatureLine } = await internal("tlog/note");
const { Policy } = await internal("tlog/policy");

const hash = (algorithm, ...parts) => createHash(algorithm).update(Buffer.concat(parts)).digest();

// RFC 6962, section 2.1, over the leaves from `start` up to `end`.
const LEAVES = Array.from({ length: 18 }, (_, number) => hash("sha256", Buffer.of(number)));
const middle = (start, end) => start + 2 ** Math.floor(Math.log2(end - start - 1));
const tree = (size) => ({ size, root: root(0, size) });

function root(start, end) {
  if (end - start === 1) return LEAVES[start];
  return hash("sha256", Buffer.of(1), root(start, middle(start, end)), root(middle(start, end), end));
}

function inclusion(index, start, end) {
  if (end - start === 1) return [];
  const split = middle(start, end);
  return index < split
    ? [...inclusion(index, start, split), root(split, end)]
    : [...inclusion(index, split, end), root(start, split)];
}

function consistency(old, start, end) {
  if (old === end) return start ? [root(start, end)] : [];
  const split = middle(start, end);
  return old <= split
    ? [...consistency(old, start, split), root(split, end)]
    : [...consistency(old, split, end), root(start, split)];
}

test("each proof in small trees holds, and no spoilt one does", () => {
  const spoilt = (path) => [
    [...path, LEAVES[0]],
    ...path.flatMap((_, at) => [path.toSpliced(at, 1), path.with(at, Buffer.alloc(32))]),
  ];
  for (let size = 1; size <= LEAVES.length; size += 1) {
    assert.deepEqual(extend(0, [], LEAVES.slice(0, size)), tree(size));
    if (size > 6) assert.deepEqual(extend(6, [root(0, 4), root(4, 6)], LEAVES.slice(6, size)), tree(size));
    for (let index = 0; index < size; index += 1) {
      const [old, whole] = [tree(index + 1), tree(size)];
      for (const [verify, path] of [
        [(given) => verifyInclusion(LEAVES[index], index, whole, given), inclusion(index, 0, size)],
        [(given) => verifyConsistency(old, whole, given), consistency(old.size, 0, size)],
      ]) {
        verify(path);
        for (const wrong of spoilt(path)) assert.throws(() => verify(wrong));
      }
      assert.throws(() => verifyConsistency({ ...old, root: Buffer.alloc(32) }, whole, consistency(old.size, 0, size)));
    }
  }
});

/** A witness's key of some type, which cosigns now what `message` makes of the time. */
function cosigner(name, type, algorithm, bytes) {
  const { publicKey, privateKey } = generateKeyPairSync(algorithm);
  const key = new VerifierKey(
    `${name}/goals`,
    type,
    publicKey.export({ format: "der", type: "spki" }).subarray(-bytes),
  );
  const cosign = (text, message) => {
    const time = Buffer.alloc(8);
    time.writeUInt32BE(Math.floor(Date.now() / 1000), 4);
    const data = Buffer.concat([time, sign(null, message(time), privateKey)]);
    return `${text}\n${signatureLine({ name: key.name, keyId: key.id, data })}`;
  };
  return { key, cosign };
}

/** A witness that has the first `size` of the leaves, or is away. */
function witness(url, size) {
  const { key, cosign } = cosigner(url, 4, "ed25519", 32);
  return {
    url,
    key,
    checkpoint(goal) {
      if (!size) throw new NoAnswer("it is away");
      const text = `log/goal/${goal}\n${size}\n${root(0, size).toString("base64")}\n`;
      return parseCheckpoint(
        parseNote(cosign(text, (time) => Buffer.from(`cosignature/v1\ntime ${time.readUInt32BE(4)}\n${text}`))),
      );
    },
    leaves: (_, start, end) => ({ leaves: LEAVES.slice(start, end), tree: tree(end) }),
    consistency: (_, old, later) => consistency(old, 0, later),
  };
}

test("an overdue promise is kept or broken only by enough witnesses", async () => {
  const unknown = `witness new new/goals+00000000+${Buffer.of(200, 1, 2).toString("base64")}`;
  for (const [quorum, sizes, left] of [
    ["2 a b c", [3, 3, 0], 0],
    ["2 a b c", [3, 2, 0], 1],
    ["2 a b c", [3, 0, 0], 3],
    ["2 a b c", [3, 2, 1], "broken"],
    ["all a b c", [3, 0, 0], 0],
    ["any a b c", [2, 2, 0], 1],
    ["any a b c", [2, 2, 2], "broken"],
    ["any a b c new", [2, 2, 2], 1],
    ["all a new", [2, 0, 0], "broken"],
  ]) {
    const witnesses = sizes.map((size, at) => witness("abc"[at], size));
    const listed = witnesses.map(({ url, key }) => `witness ${url} ${key}`);
    const policy = new Policy([...listed, unknown, `group g ${quorum}`, "quorum g"].join("\n"));
    const ack = { note: "", positions: [], due: 1 };
    const promises = [2, 0, 1].map((index) => ({ goal: "00", index, leaf: LEAVES[index], ack, number: index }));
    const found = await new Round("log", policy, witnesses).stillOpen("00", promises).catch((error) => error);
    assert.equal(found instanceof Broken ? "broken" : found.length, left, `${quorum}: ${sizes}`);
  }
});

test("an ML-DSA-44 cosignature counts where Node has that, and otherwise its witness is not heard", () => {
  let pair;
  try {
    pair = cosigner("pq", 6, "ml-dsa-44", 1312);
  } catch {
    const policy = new Policy(`witness pq ${new VerifierKey("pq/goals", 6, Buffer.alloc(1312))}\nquorum pq`);
    return assert.deepEqual([policy.checkingGoals, policy.isMet([])], [[], false]);
  }
  const subtree = (time) => [
    Buffer.from("subtree/v1\n\0\x08pq/goals"),
    time,
    Buffer.from("\x03log"),
    Buffer.alloc(15),
    Buffer.of(5),
    LEAVES[0],
  ];
  const note = pair.cosign(`log\n5\n${LEAVES[0].toString("base64")}\n`, (time) => Buffer.concat(subtree(time)));
  const policy = new Policy(`witness pq ${pair.key}\nquorum pq`);
  assert.deepEqual([...policy.cosigners(parseNote(note), policy.checkingGoals).keys()], ["pq"]);
  assert.throws(() => policy.cosigners(parseNote(note.replace("\n5\n", "\n6\n")), ["pq"]), /does not verify/);
});

test("a signature whose point is the neutral one is refused, though it holds by RFC 8032", () => {
  const number = (bytes) => BigInt(`0x${Buffer.from(bytes).reverse().toString("hex")}`);
  const littleEndian = (value) => Buffer.from(value.toString(16).padStart(64, "0"), "hex").reverse();
  const { x, d } = generateKeyPairSync("ed25519").privateKey.export({ format: "jwk" });
  const key = new VerifierKey("log", 1, Buffer.from(x, "base64url"));
  const scalar =
    (number(hash("sha512", Buffer.from(d, "base64url")).subarray(0, 32)) & (2n ** 254n - 8n)) | (2n ** 254n);
  const challenge = number(hash("sha512", littleEndian(1n), key.material, Buffer.from("text\n")));
  const order = 2n ** 252n + 27742317777372353535851937790883648493n;
  const data = Buffer.concat([littleEndian(1n), littleEndian((challenge * scalar) % order)]);
  assert.throws(
    () => key.check(parseNote(`text\n\n${signatureLine({ name: "log", keyId: key.id, data })}`)),
    /does not verify/,
  );
});
