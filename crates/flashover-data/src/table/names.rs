//! What people call their tables, columns and folders.

/// `Image ID`, `image_id` and `imageId` are one name.
pub(super) fn name_key(name: &str) -> String {
    let letters = name.chars().filter(|it| it.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}

/// The place among `words` of the one that `name` is, with or without one of `endings`.
fn place(name: &str, words: &str, endings: &str) -> Option<usize> {
    let key = name_key(name);
    let is_ending = |end: &str| end.is_empty() || endings.split(' ').any(|it| it == end);
    (words.split(' ')).position(|word| key.strip_prefix(word).is_some_and(is_ending))
}

/// How surely a column with this name holds images: 0 is the surest.
pub(super) fn image_rank(name: &str) -> Option<usize> {
    let words = "image img file photo picture path fname";
    let plain = place(name, words, "s id name path file filename filepath index");
    (plain.map(|_| 0)).or(place(name, "id name", "code").map(|_| 1))
}

/// Likewise for labels.
pub(super) fn label_rank(name: &str) -> Option<usize> {
    let words = "label class target category categories tag";
    let plain = place(name, words, "s es id ids name names");
    (plain.map(|_| 0)).or(place(name, "diagnosis dx", "").map(|_| 1))
}

/// Likewise for groups. A patient ranks before a video or a hospital.
pub(super) fn group_rank(name: &str) -> Option<usize> {
    let words = "group patient subject participant person donor case study exam lesion specimen \
                 slide series session video clip recording sequence scene site hospital location";
    place(name, words, "id uid no num number name code instanceuid")
}

pub(super) fn is_split_name(name: &str) -> bool {
    place(name, "split datasplit subset partition", "name").is_some()
}

/// Whether a cell is likely in a header. `File:` is more likely among the details above one.
pub(super) fn is_usual_header(cell: &str) -> bool {
    !cell.ends_with(':') && image_rank(cell).or(label_rank(cell)).is_some()
}

pub(super) fn is_tags_name(name: &str) -> bool {
    place(name, "tags", "").is_some()
}

/// The row numbers that pandas and R write.
pub(super) fn is_index_name(name: &str) -> bool {
    matches!(&*name_key(name), "" | "unnamed0" | "index")
}

fn mentions(name: &str, words: &str) -> bool {
    let key = name_key(name);
    words.split(' ').any(|word| key.contains(word))
}

pub(super) fn is_submission(stem: &str) -> bool {
    mentions(stem, "submission")
}

pub(super) fn is_sample_submission(stem: &str) -> bool {
    is_submission(stem) && mentions(stem, "sample")
}

/// Whether a table's name says that it holds labels.
pub(super) fn is_labelling(stem: &str) -> bool {
    mentions(stem, "label metadata annotation classes groundtruth")
}

/// Whether a folder's name says that it holds pictures made from the images.
pub(super) fn is_derived(folder: &str) -> bool {
    mentions(folder, "mask segmentation thumbnail annotation")
}

/// Whether a folder's name says that it holds images, and not what they show.
pub(super) fn is_container(folder: &str) -> bool {
    let words = "image img photo picture data jpg jpeg png mask thumbnail part shard batch";
    place(&folder.replace(char::is_numeric, ""), words, "s set images").is_some()
}
