// Cuts a query into pieces, for colouring and completion. Only the server parses it.

const TOKEN =
  /(?<comment>--.*|\/\*[^]*?(?:\*\/|$))|(?<string>'(?:[^']|'')*'?)|(?<quoted>"(?:[^"]|"")*"?)|(?<number>\d+\.?\d*(?:[eE][-+]?\d+)?)|(?<word>[\p{L}_][\p{L}\p{N}_]*)|(?<other>\s+|[^])/gu;

/** Each has its `kind`, `text`, `start` and `stop`, and together they are the whole query. */
export function tokenize(query) {
  return Array.from(query.matchAll(TOKEN), (match) => ({
    kind: Object.keys(match.groups).find((kind) => match.groups[kind] !== undefined),
    text: match[0],
    start: match.index,
    stop: match.index + match[0].length,
  }));
}

export const quoteText = (text) => `'${text.replaceAll("'", "''")}'`;

export function quoteName(name, keywords) {
  const isPlain = /^[A-Za-z_]\w*$/.test(name) && !keywords.has(name.toUpperCase());
  return isPlain ? name : `"${name.replaceAll('"', '""')}"`;
}
