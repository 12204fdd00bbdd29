// Who does the work.

import { checkOptions } from "../options.js";

/** A remote agent's description of itself, and whether you have verified its signature. */
export interface Card {
  url?: string;
  digest?: string;
  verified?: boolean;
}

/** An agent of which more than the name is known. */
export interface Agent {
  name: string;
  version?: string;
  /** The identity under which it runs, such as a SPIFFE id. */
  workload?: string;
  modelDigest?: string;
  promptDigest?: string;
  toolsDigest?: string;
  card?: Card;
}

/** @internal */
export function toAgent(given: Agent | string): Agent {
  const agent = typeof given === "string" || given === undefined ? { name: given } : given;
  checkOptions<Agent>("An agent", agent, {
    name: "name",
    version: "text",
    workload: "text",
    modelDigest: "text",
    promptDigest: "text",
    toolsDigest: "text",
    card: "other",
  });
  if (agent.card !== undefined) checkOptions("A card", agent.card, { url: "text", digest: "text", verified: "flag" });
  return agent;
}
