"""Brings what earlier releases stored up to date, in memory, as it is opened. No other code knows the older shapes.

The values here are frozen. They say what a stored thing meant when it was written, whatever today's defaults are.
Weights' records and fingerprints hash the stored form, so a caller verifies those first.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "resample": "bicubic"}
_SIGLIP = {"mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.5], "resample": "bicubic"}
_PREPROCESSING = dict.fromkeys(["resnet", "dinov2", "detr", "faster-rcnn"], _IMAGENET) | dict.fromkeys(
    ["siglip", "siglip-embedding"], _SIGLIP
)

#: The keys that a run may lack, each with the value that it then had. A new key gets its line here.
_LATER_KEYS = {
    "concept_count": 0,
    "concept_embedding": "table",
    "concept_maps": "none",
    "concept_scores": False,
    "deterministic": False,
    "freeze_host": False,
    "keep_vocabulary": False,
    "text": "",
    "tokenizer": "auto",
    "track": "",
}
_LATER_KEYS_OF_TASK: dict[str, dict[str, Any]] = {
    "captioning": {
        "blind_share": 0.0,
        "concept_colours": False,
        "consensus": 0,
        "consensus_concepts": 0.0,
        "consensus_doubt": 0.0,
        "consensus_floor": 0.0,
        "consensus_likelihood": 0.0,
        "consensus_once": False,
        "consensus_temperature": 0.7,
        "ensemble": 1,
        "min_length": 0,
        "prompt": "",
        "text_batch_size": 32,
        "text_epochs": 1,
        "text_lr": 2e-3,
        "text_min_count": 40,
        "text_noise": 0.7,
        "text_regions": "blank",
        "written": False,
    },
    "vqa": {
        "calibrate": False,
        "text_batch_size": 256,
        "text_epochs": 2,
        "text_lr": 4e-3,
        "text_min_count": 10,
        "text_photos": 20,
        "whole_photo": False,
        "word_score_rank": 256,
        "word_scores": "none",
    },
}
#: In format 1 every captioner had the detector head's keys, by its size.
_DETECTOR_KEYS = {
    "paper": {"iod_width": 1024, "iod_epochs": 4, "iod_prior": True},
    "small": {"iod_width": 256, "iod_epochs": 1, "iod_prior": True},
}
_METEORS = {"meteor-python": "meteor", "meteor-official": "meteor", "meteor-approx": None}


def upgraded_spec(spec: Mapping[str, Any]) -> dict[str, Any]:
    """A built-in extractor's spec may state no preprocessing, and then means its kind's."""
    usual = _PREPROCESSING.get(str(spec.get("kind")))
    return {**spec, "preprocessing": usual} if usual and "preprocessing" not in spec else dict(spec)


def upgraded_run(config: Mapping[str, Any]) -> dict[str, Any]:
    """A run's config.json. Format 1 has no digests of its input files, which `inputs` then says with None."""
    recipe = _later_keys(config["task"]) | config["recipe"]
    recipe.pop("consensus_splices", None)
    data = {"concept_table": "concepts-*", "concept_dim": 0, "small_set_keys": {}} | config["data"]
    return {"inputs": None, **config, "recipe": recipe, "data": data, "extractor": upgraded_spec(config["extractor"])}


def upgraded_source(record: Mapping[str, Any], tensor_names: Collection[str]) -> dict[str, Any]:
    """A concept source's predictor.json. Format 1 states no kind, and a head is known by the names of its tensors."""
    if record["format"] > 1:
        return dict(record)
    if not record.get("has_head"):
        kind = "registered" if "registered" in record else "listed"
    elif "centre" in tensor_names:
        kind = "noisy-or" if record.get("trained_on") else "siglip"
    else:
        kind = "logistic" if "mean" in tensor_names else "ridge"
    extractor, learnt = record.get("extractor"), upgraded_learnt(record.get("trained_on"))
    extractor = upgraded_spec(extractor) if isinstance(extractor, dict) else None
    return {"embedded": False, **record, "kind": kind, "extractor": extractor, "trained_on": learnt}


def upgraded_learnt(stored: Any) -> Any:
    """The photos that were trained on. Format 1 lists their file names."""
    return {"": [f"name:{name}" for name in stored]} if isinstance(stored, list) else stored


def keys_in_name(task: str, keys: Mapping[str, Any]) -> dict[str, Any]:
    """The keys whose digest names a run in an experiment's folder. No release may change that run's name."""
    later = _later_keys(task)
    always = _DETECTOR_KEYS[keys["size"]] if task == "captioning" else {}
    return always | {key: value for key, value in keys.items() if key not in later or value != later[key]}


def upgraded_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """A trial's record without statistics keeps its figures, but counts as scored by no metric, so as to gain them."""
    task, criterion = ("vqa", "overall") if "questions" in record else ("captioning", "CIDEr")
    lacking = {"task": task, "criterion": criterion, "split": "test", "left_out": {}, "decoding": {}, "jobs": 1}
    lacking |= {"curves": {}, "statistics": [], "items": ""}
    metrics = _upgraded_metrics(record.get("metrics", ())) if "statistics" in record else []
    return {**record, **{key: value for key, value in lacking.items() if key not in record}, "metrics": metrics}


def upgraded_summary(summary: Mapping[str, Any]) -> dict[str, Any]:
    """A table's JSON. The first ones listed only the finished runs, and no metrics."""
    rows = [{**row, "planned": row.get("planned", row["runs"])} for row in summary["rows"]]
    rows = [row | {"recipe": row.get("recipe", ""), "keys": row.get("keys", {})} for row in rows]
    claims = [claim | {"score": claim.get("score"), "lower": claim.get("lower", False)} for claim in summary["claims"]]
    metrics = _upgraded_metrics(summary.get("metrics", () if summary["criterion"] == "overall" else ("cider",)))
    return {**summary, "split": summary.get("split", "test"), "metrics": metrics, "rows": rows, "claims": claims}


def stored_differences(summary: Mapping[str, Any]) -> dict[tuple[str, str, str], list[float]]:
    """By score and pair of labels, the difference and its bounds: all there is for records without statistics."""
    holders = [(summary["criterion"], summary), *((claim["score"], claim) for claim in summary["claims"])]
    return {(key, a, b): found for key, holder in holders for a, b, *found in holder.get("differences", ())}


def stored_columns(columns: Sequence[str], scored: Collection[str]) -> list[str]:
    """Records that were scored without METEOR's tables hold an approximation, which shows under its own name."""
    stands_in = "METEOR_approx" in scored and "METEOR" not in scored
    return list(dict.fromkeys("METEOR_approx" if key == "METEOR" and stands_in else key for key in columns))


def _upgraded_metrics(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, (_METEORS.get(name, name) for name in names))))


def _later_keys(task: str) -> dict[str, Any]:
    return _LATER_KEYS | _LATER_KEYS_OF_TASK.get(task, {})
