// Finding the tools that a provider runs, in options that are written in the provider's own notation.

import { isRecord } from "../options.js";

type Fields = Record<string, unknown>;

// The fields in which a provider takes more of its request.
const NESTED = ["extraBody", "additionalModelRequestFields", "toolConfig"];

/** The names of the hosted tools in `providerOptions`. The program may give a provider any name, so all are read. */
export function hostedInOptions(providerOptions: unknown): string[] {
  return isRecord(providerOptions) ? Object.values(providerOptions).flatMap(hostedIn) : [];
}

/** The same for one provider's options. Several providers send unknown options as they are, so both spellings count. */
export function hostedIn(options: unknown): string[] {
  if (!isRecord(options)) return [];
  const added = records(options.toolChanges).map((change) => change.tool);
  const names = records([...records(options.tools), ...added]).flatMap(hostedNames);
  if ([options.mcpServers, options.mcp_servers].some((servers) => records(servers).length > 0)) {
    names.push("mcp_servers");
  }
  if (hasSearch(options)) names.push("web_search");
  // The provider keeps such a prompt or agent with its tools, and the request does not show them.
  if (isRecord(options.prompt)) names.push("stored_prompt");
  if (options.agent) names.push("stored_agent");
  return [...names, ...NESTED.flatMap((key) => hostedIn(options[key]))];
}

function hasSearch(options: Fields): boolean {
  return (
    Boolean(options.web_search_options || options.enable_search) ||
    records([options.searchParameters, options.search_parameters]).some(({ mode }) => mode !== "off") ||
    records(options.plugins).some(({ id }) => id === "web")
  );
}

/** The providers' notations have in common that a tool of the program's own comes with a schema or as a function. */
function hostedNames(tool: Fields): string[] {
  const hasSchema = ["input_schema", "parameters", "toolSpec"].some((key) => key in tool);
  if (hasSchema || tool.type === "function" || tool.type === "custom") return [];
  if ("type" in tool) return [String(tool.name || tool.type)];
  const own = ["function_declarations", "functionDeclarations", "name", "description", "cachePoint"];
  return Object.keys(tool).filter((key) => tool[key] !== undefined && tool[key] !== null && !own.includes(key));
}

function records(list: unknown): Fields[] {
  return Array.isArray(list) ? list.filter(isRecord) : [];
}
