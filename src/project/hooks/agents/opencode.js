// `tidings init` wrote this plugin, and replaces it when it is run again. Without Tidings it does nothing.

import { execFile } from "node:child_process";

/** @typedef {{context?: string, forPerson?: string, block?: string}} Answer */
/** @typedef {{sessionID: string, tool?: string, callID?: string, args?: unknown, prompt?: string}} Step */

const COMMAND = "tidings hook opencode";

/** It never fails, since OpenCode would then refuse the call. @param {object} event @returns {Promise<Answer>} */
const ask = (event) =>
  new Promise((resolve) => {
    const hook = execFile("/bin/sh", ["-c", COMMAND], { timeout: 5000 }, (_, stdout) => resolve(stdout));
    hook.stdin?.on("error", () => {}).end(JSON.stringify(event));
  })
    .then((stdout) => JSON.parse(stdout))
    .catch(() => ({}));

/** @param {{directory: string, client: any}} host */
export const Tidings = async ({ directory, client }) => {
  /** The session at the top of each subagent's. @type {Map<string, string>} */
  const roots = new Map();
  /** Sessions that have been made, and have had no prompt yet. @type {Set<string>} */
  const unbegun = new Set();
  /** @type {Set<string | undefined>} */
  const running = new Set();

  /** @param {string} event @param {Step} step */
  const tell = async (event, { sessionID, tool, callID, args, prompt }, /** @type {unknown} */ output = null) => {
    const root = roots.get(sessionID);
    const answer = await ask({ event, cwd: directory, sessionID, root, tool, callID, args, output, prompt });
    const body = { message: answer.forPerson, variant: "warning" };
    if (answer.forPerson) client?.tui?.showToast?.({ body })?.catch?.(() => {});
    return answer;
  };

  return {
    /** @param {Step} input @param {{message: {id: string}, parts: Record<string, unknown>[]}} output */
    "chat.message": async (input, { message, parts }) => {
      const typed = parts.find((part) => part.type === "text" && !part.synthetic);
      const prompt = typeof typed?.text === "string" ? typed.text : undefined;
      const { context: text } = await tell(unbegun.delete(input.sessionID) ? "start" : "prompt", { ...input, prompt });
      const id = `prt_tidings${message.id}`;
      if (text)
        parts.push({ id, type: "text", text, synthetic: true, sessionID: input.sessionID, messageID: message.id });
    },
    /** @param {Step} input @param {{args: unknown}} output */
    "tool.execute.before": async (input, { args }) => {
      const { block } = await tell("before", { ...input, args });
      if (block) throw new Error(block);
      running.add(input.callID);
    },
    /** @param {Step} input @param {{output?: unknown} | undefined} result */
    "tool.execute.after": async (input, result) => {
      running.delete(input.callID);
      const { context } = await tell("after", input, typeof result?.output === "string" ? result.output : undefined);
      if (context && result) result.output += `\n\n${context}`;
    },
    /** @param {{event: {type: string, properties?: any}}} input */
    event: async ({ event: { type, properties } }) => {
      const { sessionID, info, part } = properties ?? {};
      if (type === "session.created" && info) {
        if (!/\(fork #\d+\)$/.test(info.title)) unbegun.add(info.id);
        if (info.parentID) roots.set(info.id, roots.get(info.parentID) ?? info.parentID);
      } else if (part?.state?.status === "error" && running.delete(part.callID)) {
        await tell("failed", { ...part, args: part.state.input });
      } else if (type === "session.deleted" || (type === "session.idle" && roots.has(sessionID))) {
        await tell("end", { sessionID: sessionID ?? info?.id });
      }
    },
  };
};
