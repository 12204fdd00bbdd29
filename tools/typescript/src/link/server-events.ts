// Reading server-sent events.

export interface ServerEvent {
  /** Empty unless the event has a name. */
  readonly name: string;
  readonly data: string;
}

const EVENT_CHARACTERS = 16 << 20;

/** The events in a stream of text. `onChunk` is called for all that arrives, comments included. */
export async function* serverEvents(chunks: AsyncIterable<string>, onChunk: () => void): AsyncGenerator<ServerEvent> {
  let [rest, name, data] = ["", "", ""];
  for await (const chunk of chunks) {
    onChunk();
    const lines = (rest + chunk).split(/\r?\n/);
    rest = lines.pop() ?? "";
    for (const line of lines) {
      const [, field, value = ""] = /^([^:]*):? ?(.*)$/s.exec(line) ?? [];
      if (field === "event") name = value;
      else if (field === "data") data += `${value}\n`;
      else if (line === "") {
        if (data) yield { name, data };
        [name, data] = ["", ""];
      }
    }
    if (rest.length + data.length > EVENT_CHARACTERS) throw new Error("it sends an event with no end");
  }
}
