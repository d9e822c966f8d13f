/** A request that failed. Without a `status`, no answer came. */
export class TocsinError extends Error {
  name = "TocsinError";

  /**
   * @param {string} message
   * @param {{status?: number, problem?: import("./types.js").Problem, cause?: unknown}} [details]
   */
  constructor(message, { status, problem, cause } = {}) {
    super(message, { cause });
    this.status = status;
    /** The server's own account, with the `field` or the `errors` at fault. */
    this.problem = problem;
  }

  /** @param {Response} response */
  static async from(response) {
    const problem = await response.json().catch(() => undefined);
    return new TocsinError(problem?.detail ?? `the server answered ${response.status}`, { status: response.status, problem });
  }
}
