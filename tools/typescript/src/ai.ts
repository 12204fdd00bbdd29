// The Vercel AI SDK, in versions 5 to 7. Nothing here imports it, so the program's own version is the one in use.

export { type ModelCallMiddleware, modelCalls, type ModelCallsOptions } from "./ai/models.js";
export { type ToolOptions, wrapTools } from "./ai/tools.js";
