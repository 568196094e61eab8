"""The face tutorial's config beside the default one, on the same pictures and for the same time."""

import json

from benchmarks.common import ROOT, parser, print_table, run_name, train_and_score

PATH_KEYS = ("train_image_folder", "train_annot_folder", "saved_weights_name")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--minutes", type=float, default=6)
    given = options.parse_args()
    tutorial = json.loads((ROOT / "examples" / "wider_face.json").read_text())
    settings = {key: value for key, value in tutorial["train"].items() if key not in PATH_KEYS}
    rows = []
    for name, folder, model, train in (
        ("The default", run_name(given.minutes), {}, {}),
        ("The tutorial's", run_name(given.minutes, backend="tutorial"), tutorial["model"], settings),
    ):
        run = train_and_score(
            given.data, given.out / given.data.name / folder, model, max_minutes=given.minutes, **train
        )
        rows.append((name, f"{run['pictures']:,}", f"{run['mAP50']:.1f} / {run['mAP50-95']:.1f}"))
    print_table(("Config", "Pictures seen", "Score"), rows)


if __name__ == "__main__":
    main()
