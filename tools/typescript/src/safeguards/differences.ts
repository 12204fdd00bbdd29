// Where two messages of one type differ.

import type { DescMessage, Message } from "@bufbuild/protobuf";
import { isReflectList, isReflectMessage, reflect } from "@bufbuild/protobuf/reflect";

export interface Difference {
  /** The names of the fields down to the place, with dots between them. */
  readonly path: string;
  readonly left: unknown;
  readonly right: unknown;
}

/** A field that one side lacks is undefined there. Lists of unequal length, and maps with entries, differ as a whole. */
export function differences(schema: DescMessage, left: Message, right: Message): Iterable<Difference> {
  return walk([], reflect(schema, left), reflect(schema, right));
}

function* walk(names: string[], left: unknown, right: unknown): Iterable<Difference> {
  if (isReflectMessage(left) && isReflectMessage(right)) {
    for (const field of left.fields) {
      const [ours, theirs] = [left, right].map((side) => (side.isSet(field) ? side.get(field) : undefined));
      yield* walk([...names, field.name], ours, theirs);
    }
  } else if (isReflectList(left) && isReflectList(right) && left.size === right.size) {
    for (const [index, item] of left.entries()) yield* walk(names, item, right.get(index));
  } else if (left !== right) {
    yield { path: names.join("."), left, right };
  }
}
