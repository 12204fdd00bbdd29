// Where the client tells of problems that no caller is waiting for.

export interface Logger {
  warn(message: string): void;
  error(message: string): void;
}

const STANDARD_ERROR: Logger = {
  warn: (message) => console.warn("counterfoil: %s", message),
  error: (message) => console.error("counterfoil: %s", message),
};

let logger = STANDARD_ERROR;

/** Sends warnings and errors to `given`, or with no argument to standard error again. */
export function setLogger(given: Logger = STANDARD_ERROR): void {
  logger = given;
}

function tell(level: keyof Logger, message: string): void {
  try {
    logger[level](message);
  } catch {
    // A logger that throws must not end the delivery of events.
    STANDARD_ERROR[level](message);
  }
}

/** @internal */
export const log: Logger = {
  warn: (message) => tell("warn", message),
  error: (message) => tell("error", message),
};
