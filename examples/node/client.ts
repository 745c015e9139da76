// A producer whose calls are checked against the OpenAPI file. `npm run build` makes the types.
import createClient from "openapi-fetch";
import type { components, paths } from "./api.d.ts";

type NewJob = components["schemas"]["NewJob"];

const baseUrl = process.env.PUMPHOUSE_API ?? "http://127.0.0.1:8081";
const api = createClient<paths>({ baseUrl });

/** The body of a successful answer. The type of an error's body says that it has a message. */
async function dataOf<T>(call: Promise<{ data?: T; error?: { error: string } }>): Promise<T> {
  const { data, error } = await call;
  if (data === undefined) throw new Error(error?.error);
  return data;
}

async function ended(id: number) {
  const params = { path: { id }, header: { Prefer: "wait=60" } };
  for (;;) {
    const job = await dataOf(api.GET("/jobs/{id}", { params }));
    if (job.finished_at) return job;
  }
}

// A mail for each address, and then one report that depends on them all.
const tags = { campaign: "launch" };
const mails = process.argv.slice(2).map((to): NewJob => ({ kind: "email.send", args: { to }, tags }));
const report: NewJob = { kind: "email.report", depends_on: mails.map((_, index) => ({ index })) };
const enqueued = [await dataOf(api.POST("/jobs", { body: [...mails, report] }))].flat();

const { state, result } = await ended(enqueued[mails.length].id);
console.log(`The report ${state}: ${JSON.stringify(result)}`);

// The campaign's mails, a page at a time.
let before_id: number | undefined;
do {
  const query = { tag: ["campaign=launch"], limit: 2, before_id };
  const page = await dataOf(api.GET("/jobs", { params: { query } }));
  for (const job of page.jobs) console.log(`Job ${job.id} ${job.state}.`);
  before_id = page.next_before_id ?? undefined;
} while (before_id);
