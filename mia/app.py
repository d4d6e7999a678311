"""`mia app`: a page on this machine alone, on which to try runs on a photo."""

import functools
import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

import mia
from mia.api import HostedModel
from mia.data.photos import open_photo
from mia.errors import InputError, import_extra
from mia.explain import explain

HOST, MOST_MEGABYTES, MOST_LETTERS, MOST_RUNS = "127.0.0.1", 50, 300, 4
CONCEPTS_SHOWN, ANSWERS_SHOWN = 8, 5
#: All that the page needs of Gradio's routes, besides the pictures that it has made.
_ROUTES = re.compile(
    r"/(|config|theme\.css|favicon\.ico|manifest\.json|(assets|static|svelte)/.*"
    r"|gradio_api/(info|startup-events|upload|upload_progress|queue/(join|data)|heartbeat/\w+|cancel|reset))"
)
_POLICY = b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"


def serve(runs: Sequence[str], port: int | None = None, device: str = "auto", *, browser: bool = True) -> None:
    """Until Ctrl-C. Uploads and pictures lie in a private folder, which is then removed."""
    if len(runs) > MOST_RUNS:
        raise InputError(f"the page shows up to {MOST_RUNS} runs, not {len(runs)}")
    if port is not None and not 0 < port < 2**16:
        raise InputError(f"--port must be from 1 to 65535, not {port}")
    with tempfile.TemporaryDirectory(prefix="mia-app-") as folder:
        # Settings that are meant for other Gradio apps could share this one, or serve more files.
        for name in [name for name in os.environ if name.startswith("GRADIO_")]:
            del os.environ[name]
        os.environ |= {"GRADIO_TEMP_DIR": folder, "GRADIO_ANALYTICS_ENABLED": "False"}
        gr = import_extra("gradio", "app", "mia app")
        from starlette.middleware import Middleware

        made = Path(folder).resolve() / "made"
        made.mkdir()
        page = Page({name: mia.load(name, device=device) for name in runs}, made).build()
        fonts = {"font": ["system-ui", "sans-serif"], "font_mono": ["monospace"]}  # Gradio's own are fetched
        try:
            _, address, _ = page.launch(
                server_name=HOST,
                server_port=port,
                share=False,
                ssr_mode=False,
                run_history=False,
                enable_monitoring=False,
                inbrowser=browser,
                quiet=True,
                prevent_thread_lock=True,
                footer_links=[],
                css="#upload .download { display: none }",  # uploads are not served
                max_file_size=MOST_MEGABYTES << 20,
                theme=gr.themes.Default(**fonts),
                app_kwargs={"middleware": [Middleware(Guard, made=made)]},
            )
        except OSError as error:
            raise InputError(f"port {port or 7860} is in use; choose another with --port") from error
        try:
            print(f"{address} (Ctrl-C ends it)", flush=True)
            while True:
                time.sleep(60)
        except KeyboardInterrupt:
            page.close(verbose=False)


class Guard:
    """Answers only under this machine's own name, and serves no file but the pictures in `made`."""

    def __init__(self, app: Any, made: Path) -> None:
        self._app, self._pictures = app, re.compile(rf"/gradio_api/file={re.escape(str(made))}[/\\]\w+\.jpg")

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        from starlette.responses import PlainTextResponse

        async def with_policy(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"content-security-policy", _POLICY)]
            await send(message)

        if scope["type"] != "lifespan":
            host, path = dict(scope["headers"]).get(b"host", b"").decode("latin-1").partition(":")[0], scope["path"]
            if host not in (HOST, "localhost") or not (_ROUTES.fullmatch(path) or self._pictures.fullmatch(path)):
                return await PlainTextResponse("Not found", 404)(scope, receive, send)
        return await self._app(scope, receive, with_policy)


class Page:
    """Each part has a column for every run that can do it."""

    def __init__(self, models: dict[str, Any], made: Path) -> None:
        self._made = made
        self.answerers = {name: model for name, model in models.items() if model.run.task == "vqa"}
        self.captioners = {name: model for name, model in models.items() if name not in self.answerers}
        # This also fetches the weights now, and not behind the first photo.
        blank = Image.new("RGB", (64, 64))
        for model in models.values():
            if not isinstance(model, HostedModel):
                model.represent([blank])
        self.concepts = {
            name: found[0] for name, one in self.captioners.items() if (found := _tried(one.concepts, blank))
        }
        # SigLIP knows any word, and loads its text tower for it. A head knows only its own.
        self.locators = {
            name: model
            for name, model in (self.captioners or self.answerers).items()
            if any(_tried(model.locate, blank, [word]) for word in ("any word", *self.concepts.get(name, ())))
        }

    def build(self) -> Any:
        import gradio as gr

        def picture(label: str, **options: Any) -> Any:
            return gr.Image(label=label, interactive=False, buttons=[], height=380, **options)

        def line(label: str, hint: str, visible: bool) -> Any:
            return gr.Textbox(label=label, placeholder=hint, max_length=MOST_LETTERS, submit_btn=True, visible=visible)

        with gr.Blocks(title="mia", analytics_enabled=False) as page:
            gr.Markdown(f"# mia\nDrop in a photo of up to {MOST_MEGABYTES} MB. It stays on this machine.")
            with gr.Row():
                with gr.Column():
                    upload = gr.File(label="Photo", height=150, elem_id="upload")
                    problem = gr.Textbox(label="Problem", interactive=False, visible=False)
                    captions, concepts = [], []
                    for name in self.captioners:
                        with gr.Group():
                            captions.append(gr.Textbox(label=f"Caption: {name}", interactive=False))
                            concepts.append(gr.Radio([], label="Concepts", visible=name in self.concepts))
                shown = picture("Your photo", elem_id="photo")
            phrase = line("Find a word or a phrase", "a red car", bool(self.locators))
            with gr.Row(visible=bool(self.locators)):
                places = [picture(f"Where: {name}", elem_classes="place") for name in self.locators]
            question = line("Ask a question", "What color is the bus?", bool(self.answerers))
            with gr.Row(visible=bool(self.answerers)):
                answers, looked = [], []
                for name in self.answerers:
                    with gr.Row():
                        answers.append(gr.Label(label=f"Answers: {name}", show_heading=False))
                        looked.append(picture(f"Where {name} looked", elem_classes="looked"))

            def on(trigger: Any, action: Callable[..., list[Any]], inputs: list[Any], outputs: list[Any]) -> Any:
                told = functools.partial(_told, action, len(outputs))
                return trigger(told, inputs, [problem, *outputs], concurrency_id="models", api_visibility="private")

            outputs = [shown, phrase, *captions, *concepts, *places, *answers, *looked]
            on(upload.change, self.read, [upload], outputs)
            on(phrase.submit, self.find, [upload, phrase], places)
            on(question.submit, self.ask, [upload, question], [*answers, *looked])
            for own in concepts:
                on(own.input, lambda path, word: [word, *self.find(path, word)], [upload, own], [phrase, *places])
        return page

    def read(self, path: str | None) -> list[Any]:
        """A new photo gets its captions, its concepts and the place of the first. All about the last one goes."""
        import gradio as gr

        captions, words, shown = dict.fromkeys(self.captioners, ""), dict[str, list[str]](), None
        if path:
            shown = self._saved(photo := _opened(path))
            captions = {name: model.caption([photo])[0] for name, model in self.captioners.items()}
            words = {name: list(self.captioners[name].concepts([photo], CONCEPTS_SHOWN)[0]) for name in self.concepts}
        first = next((own[0] for own in words.values() if own), "")
        choices = [gr.update(choices=words.get(name, []), value=None) for name in self.captioners]
        blank = [gr.update(value=None, label=f"Where: {name}") for name in self.locators]
        places = self.find(path, first) if first else blank
        return [shown, first, *captions.values(), *choices, *places, *[None] * 2 * len(self.answerers)]

    def find(self, path: str | None, phrase: str) -> list[Any]:
        import gradio as gr

        photo, phrase, pictures = _opened(path), _typed(phrase, "a word"), []
        for name, model in self.locators.items():
            try:
                found = model.locate([photo], [phrase])
            except InputError:  # a head knows only its own words, and the other run may know this one
                pictures.append(gr.update(value=None, label=f"{name} has not learnt this word"))
            else:
                label = f"{name}: {float(found.scores):.0%} sure that it is there"
                pictures.append(gr.update(value=self._saved(found.highlighted()), label=label))
        return pictures

    def ask(self, path: str | None, question: str) -> list[Any]:
        photo, question, models = _opened(path), _typed(question, "a question"), self.answerers.values()
        answers = [dict(model.answers(photo, question, ANSWERS_SHOWN)) for model in models]
        with_attention = (None if isinstance(model, HostedModel) else model for model in models)
        looked = (model and explain(model, photo, question).highlighted() for model in with_attention)
        return [*answers, *(own and self._saved(own) for own in looked)]

    def _saved(self, picture: Image.Image) -> str:
        (small := picture.copy()).thumbnail((1024, 1024))
        small.save(path := self._made / f"{uuid.uuid4().hex}.jpg", quality=90)
        return str(path)


def _tried(call: Callable[..., Any], photo: Image.Image, *more: Any) -> Any:
    try:
        return call([photo], *more)
    except InputError:
        return None


def _told(action: Callable[..., list[Any]], count: int, *inputs: Any) -> list[Any]:
    """What `action` gives, or else a sentence on what is wrong, and nothing that was about something else."""
    import gradio as gr

    try:
        return [gr.update(visible=False), *action(*inputs)]
    except InputError as error:
        return [gr.update(value=str(error), visible=True), *[None] * count]


def _opened(path: str | None) -> Image.Image:
    if not path:
        raise InputError("Drop in a photo first.")
    try:
        return open_photo(path)
    except InputError as error:
        raise InputError(str(error).replace(str(path), Path(path).name)) from error


def _typed(text: str | None, what: str) -> str:
    if not (text := (text or "").strip()) or len(text) > MOST_LETTERS:
        raise InputError(f"Type {what}, of up to {MOST_LETTERS} letters.")
    return text
