"""A document pipeline: split a file, read its pages side by side, ask a person, and publish."""

from dataclasses import dataclass

from pumphouse import App, Fail, Job, WaitTimeout

app = App()


@dataclass
class Document:
    name: str
    text: str  # A form feed or a "|" ends each page.


def split(document: Document) -> list[str]:
    print(f"Splitting {document.name}.", flush=True)
    return document.text.replace("\f", "|").split("|")


def summarise(pages: list[str]) -> str:
    """This stands for a call that costs money, so it must not be repeated."""
    print(f"Paying for a summary of {len(pages)} pages.", flush=True)
    return " ".join(page.partition(" ")[0] for page in pages)


def ask_for_approval(job_id: int, summary: str) -> None:
    print(f'To approve "{summary}": pumphouse jobs signal {job_id} approval true', flush=True)


def publish(name: str, summary: str) -> str:
    print(f"Publishing {name}: {summary}", flush=True)
    return f"/documents/{name}"


@app.handler("page.read")
def read_page(job: Job[str]) -> str:
    if not job.args.strip():
        raise Fail("The page is blank.")
    return job.args.strip().capitalize()


@app.handler("document.process")
def process(job: Job[Document]) -> str:
    pages = job.step("split", split, job.args)

    readings = job.run_children("read", [read_page.new(page) for page in pages])
    texts = [each.result for each in readings if each.state == "succeeded"]

    summary = job.step("summarise", summarise, texts)
    job.step("ask", ask_for_approval, job.id, summary)
    try:
        is_approved = job.wait_for_signal("approval", timeout="3d")
    except WaitTimeout:
        raise Fail("Nobody answered within three days.") from None
    if is_approved is not True:
        return "rejected"
    return job.step("publish", publish, job.args.name, summary)
