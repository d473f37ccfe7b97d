// The WebSocket of Node.js or of a browser.

import type { WebSocket as NodeSocket } from "ws";
import type { Endpoint } from "./http.js";

export interface Dialled {
  socket: WebSocket;
  /** How many bytes have arrived. A browser cannot tell. */
  bytesRead(): number | undefined;
  /** Ends the connection without waiting for an answer that a dead link never gives. */
  terminate(): void;
}

/** Node.js uses `ws` even where it has a WebSocket of its own, because only `ws` shows the bytes as they arrive. */
export async function nodeSocketClass(): Promise<typeof NodeSocket | undefined> {
  const isNode = (globalThis as { process?: { versions?: { node?: string } } }).process?.versions?.node;
  return isNode ? (await import("ws")).WebSocket : undefined;
}

export function dial({ base, token }: Endpoint, Socket: typeof NodeSocket | undefined): Dialled {
  const url = `${base.replace(/^http/, "ws")}/`;
  if (!Socket) {
    const socket = new WebSocket(url, token.subprotocols);
    return { socket, bytesRead: () => undefined, terminate: () => socket.close() };
  }
  const socket = new Socket(url, { headers: token.headers });
  let tcp: { bytesRead: number } | undefined;
  socket.once("upgrade", (response) => (tcp = response.socket));
  return {
    socket: socket as unknown as WebSocket,
    bytesRead: () => tcp?.bytesRead,
    terminate: () => socket.terminate(),
  };
}
