// A producer's files, and the command line as its auditor runs it.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";

import { patient } from "./cast.js";
import { COUNTERFOIL, folder, launch, output } from "./services.js";

export class Desk {
  folder = folder();
  key = join(this.folder, "desk.key");
  acks = join(this.folder, "acks.jsonl");
  producers = join(this.folder, "producers");

  static async at(ledger) {
    const desk = Object.assign(new Desk(), { ledger });
    writeFileSync(desk.producers, await output(COUNTERFOIL, ["keygen", "desk", "-o", desk.key]));
    return desk;
  }

  client({ url = this.ledger.url, ...options } = {}) {
    return patient(url, { key: this.key, acks: this.acks, policy: this.ledger.policy, ...options });
  }

  get env() {
    return { COUNTERFOIL_KEY: this.key, COUNTERFOIL_ACKS: this.acks, COUNTERFOIL_POLICY: this.ledger.policy };
  }

  command(...args) {
    return launch(COUNTERFOIL, [...args, "--ledger", this.ledger.url, "--policy", this.ledger.policy]).done;
  }

  /** The verifier's report, with its exit status. */
  async verify(file, ...options) {
    const { status, stdout, stderr } = await this.command("verify", file, "--json", ...options);
    assert.ok(stdout, stderr);
    return { ...JSON.parse(stdout), status };
  }

  /** Who signed what in an export of `goal`. It fails the verifier exactly if there are problems. */
  async signatures(goal) {
    const file = join(folder(), "goal.json");
    const { status, stderr } = await this.command("export", goal, "-o", file);
    assert.equal(status, 0, stderr);
    const report = await this.verify(file, "--producers", this.producers);
    assert.equal(report.status, Math.min(report.signatures.problems.length, 1));
    return report.signatures;
  }

  async problems(goal) {
    return (await this.signatures(goal)).problems.map(({ kind, events }) => [kind, events]);
  }
}
