// Runs and enqueues jobs with no Pumphouse library and no database password.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const port = process.env.PORT ?? 8080;
const api = process.env.PUMPHOUSE_API ?? "http://127.0.0.1:8081";

class Hopeless extends Error {}
class Suspended extends Error {}

const handlers = new Map([
  [
    "user.signup",
    async ({ id, args, trace }) => {
      if (!args?.email) throw new Hopeless("A sign-up needs an email.");
      // A job can run twice. The key makes sure that it still sends one mail.
      const mail = { kind: "email.send", args: { to: args.email }, idempotency_key: `signup-${id}` };
      return { mail: (await call("POST", "/jobs", mail, trace)).id };
    },
  ],
  [
    "email.send",
    async ({ args, signal }) => {
      await sleep(100, null, { signal }); // In place of a mail server.
      console.log(`Sent a mail to ${args.to}.`);
      return { sent: args.to };
    },
  ],
  [
    "email.report",
    async ({ id, token }) => {
      const sent = [];
      for (let after = 0; after !== null; ) {
        const page = await call("GET", `/jobs/${id}/parents?after_id=${after}`);
        sent.push(...page.jobs.map((mail) => mail.result.sent));
        // The token is this attempt's. If the job has gone to another worker, the call throws.
        await call("PUT", `/jobs/${id}/progress`, { read: sent.length }, { "pumphouse-token": token });
        after = page.next_after_id;
      }
      return { sent };
    },
  ],
  [
    "campaign.launch",
    // This runs again from its first line after each wait. What has a name is not done twice.
    async ({ args, steps }) => {
      const coupon = await steps.run("coupon", () => crypto.randomUUID());
      const { timed_out, value } = await steps.waitForSignal("approval", "3d");
      if (timed_out) throw new Hopeless("Nobody approved the campaign.");
      await steps.sleep("second thoughts", "200ms");
      const mails = args.to.map((to) => ({ kind: "email.send", args: { to, coupon } }));
      const { jobs } = await steps.runChildren("mails", mails);
      return { coupon, approval: value, sent: jobs.map((mail) => mail.result?.sent) };
    },
  ],
]);

function stepsOf(id, headers) {
  const send = (method, sort, name, query, body) =>
    call(method, `/jobs/${id}/${sort}/${encodeURIComponent(name)}?${query}`, body, headers);
  return {
    async run(name, work) {
      const found = await send("GET", "steps", name, "");
      if (found.recorded) return found.result;
      const began = Date.now();
      const result = (await work()) ?? null;
      return (await send("PUT", "steps", name, `took=${Date.now() - began}ms`, result)).result;
    },
    sleep: (name, duration) => send("PUT", "sleeps", name, `duration=${duration}`),
    waitForSignal: (name, timeout) => send("PUT", "waits", name, timeout ? `timeout=${timeout}` : ""),
    runChildren: (name, jobs) => send("PUT", "children", name, "", jobs),
  };
}

async function call(method, path, body, headers) {
  const response = await fetch(api + path, {
    method,
    headers: { "content-type": "application/json", ...headers },
    body: JSON.stringify(body),
  });
  const answer = await response.json();
  if (response.status === 425) throw new Suspended();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const server = createServer(async (request, response) => {
  const { "ce-id": id, "ce-type": kind = "", "ce-token": token } = request.headers;
  const { traceparent, tracestate } = request.headers;
  const trace = { ...(traceparent && { traceparent }), ...(tracestate && { tracestate }) };
  // The pump closes its half of the connection when the job is cancelled or times out.
  const { socket } = request;
  const stop = new AbortController();
  const abort = () => stop.abort();
  socket.once("end", abort);
  response.on("close", abort);
  try {
    const handler = handlers.get(decodeURIComponent(kind));
    if (!handler) return response.writeHead(501).end();
    const args = await json(request);
    const steps = stepsOf(id, { "pumphouse-token": token, ...trace });
    const result = await handler({ id, token, args, trace, steps, signal: stop.signal });
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(result));
  } catch (error) {
    const status = error instanceof Suspended ? 425 : error instanceof Hopeless ? 422 : 500;
    response.writeHead(status).end(String(error));
  } finally {
    socket.off("end", abort);
  }
});
// Without this Node would hang up then, and the pump could not hear that the handler has stopped.
server.httpAllowHalfOpen = true;

// On loopback, so that only the pump in this pod can hand it a job.
server.listen(port, "127.0.0.1");
// As a container's first process, Node would ignore the signal.
process.on("SIGTERM", () => server.close());
