// Paths as the server spells them, and listings of folders.

import type { Connection } from "./connection.js";
import { textOf } from "./http.js";

export interface FileEntry {
  /** A name that is not UTF-8 stays percent-encoded here. */
  path: string;
  uri: string;
  type: "file" | "directory" | "symlink";
  size: number;
  /** The permission bits. */
  mode: number;
  mtime?: string;
  /** Only a file has one. */
  etag?: string;
  /** What a link points to. */
  target?: string;
}

export interface ListOptions {
  recursive?: boolean;
  include?: string[];
  exclude?: string[];
}

export function encodePath(path: string): string {
  const names = path.split("/").filter((name) => name !== "" && name !== ".");
  if (!path.startsWith("/") || names.includes("..")) {
    throw new TypeError(`the path must be absolute, as the server has it, and without "..": ${path}`);
  }
  const escapeMark = (mark: string): string => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`;
  return `/${names.map((name) => encodeURIComponent(name).replace(/[!'()*]/g, escapeMark)).join("/")}`;
}

export function uriOf(path: string): string {
  return `file://${encodePath(path)}`;
}

export function pathOf(uri: string): string {
  const encoded = uri.slice("file://".length);
  try {
    return decodeURIComponent(encoded);
  } catch {
    return encoded;
  }
}

/** Gives nothing if the path is a file. */
export async function listFolder(
  connection: Connection,
  path: string,
  { recursive = false, include = [], exclude = [] }: ListOptions,
): Promise<FileEntry[] | undefined> {
  const query = new URLSearchParams({ recursive: String(recursive) });
  for (const pattern of include) query.append("include", pattern);
  for (const pattern of exclude) query.append("exclude", pattern);
  const answer = await connection.request(`/files${encodePath(path)}?${query}`);
  if (!answer.headers.has("tidings-cursor")) return undefined;
  const lines = textOf(answer).split("\n").filter(Boolean);
  const entries = lines.map((line) => JSON.parse(line) as FileEntry);
  for (const entry of entries) entry.path = pathOf(entry.uri);
  return entries;
}
