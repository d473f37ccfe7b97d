// @ts-check
// Bun's built-in pub/sub. A socket names its topic, and each line of a POST is published to "r".

const server = Bun.serve({
  hostname: "127.0.0.1",
  port: 0,
  async fetch(request, server) {
    if (request.method !== "POST") {
      return server.upgrade(request) ? undefined : new Response(null, { status: 400 });
    }
    for (const line of (await request.text()).split("\n")) {
      if (line) server.publish("r", line);
    }
    return new Response(null, { status: 204 });
  },
  websocket: {
    idleTimeout: 600,
    message(socket, topic) {
      socket.subscribe(String(topic));
      socket.send("subscribed");
    },
  },
});
console.log(`listening on http://127.0.0.1:${server.port}`);
