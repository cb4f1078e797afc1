"""Print the generated title of each `short-video-feed` clip, and draw its covers and crops for a person to judge."""

from pathlib import Path

from PIL import Image, ImageOps

from harness import compute_profiles, create_parser, create_work_directory, load_media_rows
from understanding.profile import Cover

CELL_SIDE = 200
COLUMN_COUNT = 7
"""The first cover, its four crops, and two more covers."""


def list_images(covers: list[Cover]) -> list[Image.Image]:
    """Return the images of one row of the sheet."""
    first_image, *other_images = (Image.open(Path.from_uri(cover.uri)) for cover in covers)
    boxes = [(left, top, left + width, top + height) for left, top, width, height in covers[0].crops.values()]
    return [first_image, *map(first_image.crop, boxes), *other_images]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--work", type=Path, help="the directory for the workspace and the sheet")
    options = parser.parse_args()
    work_directory = create_work_directory(options.work)
    profiles = compute_profiles(work_directory, load_media_rows(options.data_directory, "short-video-feed"))

    sheet = Image.new("RGB", (COLUMN_COUNT * CELL_SIDE, len(profiles) * CELL_SIDE), "white")
    print("| Clip | Covers | Generated title |\n|---|---|---|")
    for row_index, profile in enumerate(profiles):
        print(f"| {profile.id} | {len(profile.covers)} | {profile.headline} |")
        for column_index, image in enumerate(list_images(profile.covers)):
            position = (column_index * CELL_SIDE, row_index * CELL_SIDE)
            sheet.paste(ImageOps.contain(image, (CELL_SIDE - 4, CELL_SIDE - 4)), position)
    sheet_path = work_directory / "covers.png"
    sheet.save(sheet_path)
    print(f"\nThe covers are in {sheet_path}, in the same order.")


if __name__ == "__main__":
    main()
