//! From the rows of tables to a data set.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use super::labels::{Classes, Evidence, LabelCells, is_missing, label_key, number};
use super::rows::Rows;
use super::{OnBadRow, OpenOptions, Table, Tags};
use crate::images::Store;
use crate::source::{Part, SPLITS};
use crate::{Error, ImageData, Images, Problem, ProblemKind, Result, Split, class_key, path_text};

/// More distinct fractions than this are measurements.
const MAX_FRACTIONS: usize = 20;

/// A row of one of the tables.
struct Record<'a> {
    table: &'a Rows,
    row: usize,
    file: Option<PathBuf>,
    split: Split,
    /// The place of its label among the distinct cells.
    cell: usize,
}

impl Record<'_> {
    fn place(&self) -> String {
        self.table.sheet.place(self.row)
    }

    fn problem(&self, kind: ProblemKind, message: String) -> Problem {
        let path = self.file.as_ref().unwrap_or(&self.table.sheet.path);
        Problem::new(kind, path.clone(), message).in_row(self.table.sheet.number(self.row))
    }
}

/// What the label cells have come to.
struct Labels {
    classes: Classes,
    are_tags: bool,
    separator: Option<char>,
}

#[derive(Default)]
struct Findings {
    problems: Vec<Problem>,
    warnings: Vec<String>,
}

/// The data set of `tables`, whose images are in or below `root`. Its bad rows are left out, and
/// kept for [`enforce`].
pub(super) fn assemble(root: &Path, tables: &[Rows], options: &OpenOptions) -> Result<ImageData> {
    let (first, mut findings) = (&tables[0], Findings::default());
    let (mut records, mut cells) = (Vec::new(), HashMap::new());
    for table in tables {
        for (row, (file, split)) in table.locate()?.into_iter().enumerate() {
            let next = cells.len();
            let cell = *cells.entry(table.label(row)?).or_insert(next);
            records.push(Record {
                table,
                row,
                file,
                split,
                cell,
            });
        }
    }
    if tables.len() == 1 && first.columns.split.is_none() && is_one_split(&records) {
        // A table that stands alone is like a folder of class folders, whatever it is called.
        records.iter_mut().for_each(|it| it.split = Split::Train);
    }
    drop_unlabelled_test(&mut records, &mut findings);
    let mut texts = vec![""; cells.len()];
    cells.iter().for_each(|(text, &cell)| texts[cell] = text);
    let labels = read_labels(texts, &records, options, &mut findings)?;

    records.retain(|record| is_complete(record, &labels, &mut findings));
    let tags = merge_repeats(&mut records, &labels, &mut findings);
    let groups = group(&records, options, &mut findings)?;
    if records.is_empty() {
        refuse(&findings.problems, OnBadRow::Error)?;
        return Err(first.sheet.error("has no labelled image"));
    }

    let root = match &options.images[..] {
        [only] if only.is_dir() && !only.starts_with(root) => only,
        _ => root,
    };
    let splits: Vec<_> = records.iter().map(|it| it.split).collect();
    let below_root = |file: PathBuf| match file.strip_prefix(root) {
        Ok(below) => below.into(),
        Err(_) => path::absolute(&file).unwrap_or(file).into(),
    };
    let files = records.into_iter().filter_map(|it| it.file);
    let store = Store::Files {
        paths: files.map(below_root).collect(),
        root: root.into(),
    };
    let classes: Arc<[String]> = labels.classes.names.into();
    let all = match labels.are_tags {
        true => Images::tagged(store, tags, classes.clone()),
        false => Images::new(store, tags.iter().map(|it| it[0]), classes.clone()),
    };
    let all = all.of_table(groups);
    let parts = SPLITS.map(|split| {
        let images = all.filter(splits.iter().map(|&it| it == split));
        (!images.is_empty()).then_some(Part::Listed(images))
    });

    let files = Vec::from_iter(tables.iter().map(|it| path_text(&it.sheet.path)));
    let table = Table {
        columns: super::ColumnNames {
            separator: labels.separator,
            ..first.names()
        },
        summary: format!(
            "{}: {}",
            files.join(", "),
            first.columns.describe(&first.sheet)
        ),
        problems: findings.problems,
    };
    let data = ImageData::new(&first.sheet.path, classes, parts);
    Ok(data.of_table(table, findings.warnings))
}

fn is_one_split(records: &[Record]) -> bool {
    records.iter().all(|it| it.split == records[0].split)
}

/// A competition lists its test images without labels, or all with the same one.
fn drop_unlabelled_test(records: &mut Vec<Record>, findings: &mut Findings) {
    let test = || records.iter().filter(|it| it.split == Split::Test);
    let Some(first) = test().next().filter(|_| !is_one_split(records)) else {
        return;
    };
    let is_placeholder = test().count() >= 20 && test().all(|it| it.cell == first.cell);
    if is_placeholder || test().all(|it| it.table.is_blank(it.row)) {
        findings.warnings.push(format!(
            "the {} test rows of {} have no labels, or all the same one, and are not used",
            test().count(),
            path_text(&first.table.sheet.path)
        ));
        records.retain(|it| it.split != Split::Test);
    }
}

/// `texts` are the distinct label cells.
fn read_labels(
    mut texts: Vec<&str>,
    records: &[Record],
    options: &OpenOptions,
    findings: &mut Findings,
) -> Result<Labels> {
    let mut rows = vec![0; texts.len()];
    records.iter().for_each(|it| rows[it.cell] += 1);
    (texts.iter_mut().zip(&rows))
        .for_each(|(text, &rows)| *text = if rows > 0 { text } else { "" });
    let row_of = |cell| {
        let record = records.iter().find(|it| it.cell == cell);
        record.expect("a cell that is not empty has a row")
    };
    if let Some(cell) = texts.iter().position(|it| it.contains('\u{fffd}')) {
        let cause = format!(
            "{}: {:?} is not in UTF-8",
            row_of(cell).place(),
            texts[cell]
        );
        return Err(Error::bad_input(cause).help("save the table as \"CSV UTF-8\""));
    }
    let (first, names) = (&records[0].table.sheet, records[0].table.names().labels);
    let is_fraction = |text: &&&str| number(text).is_some_and(|it| it.fract() != 0.0);
    let fractions = texts.iter().filter(is_fraction).count();
    if fractions > MAX_FRACTIONS.max(records.len() / 4) && options.label_columns.is_empty() {
        let cause = format!("has measurements in {:?}, not classes", names[0]);
        return Err(first.error_with_columns(&cause, "name the labels with --label-column"));
    }

    let known = options
        .classes
        .iter()
        .map(|it| class_key(it).into())
        .collect();
    let mut cells = LabelCells::new(texts, &known);
    let shown = |cell: usize| {
        let tags = crate::text::some_names(&cells.tags[cell]);
        format!(
            "{}: the image has several tags, {tags}",
            row_of(cell).place()
        )
    };
    let are_tags = match (options.tags, cells.evidence(&names[0])) {
        (Tags::Always, _) => true,
        (_, Evidence::None) => false,
        (Tags::Refuse, Evidence::Tags(cell)) => {
            let help = "--multi-label learns each tag; --no-multi-label takes each combination for a class";
            return Err(Error::bad_input(shown(cell)).help(help));
        }
        (Tags::Detect, Evidence::Tags(cell)) => {
            let text = format!(
                "{}, so the table is read as with --multi-label",
                shown(cell)
            );
            findings.warnings.push(text);
            true
        }
        (_, Evidence::Tags(cell) | Evidence::Combinations(cell)) => {
            findings.warnings.push(format!(
                "{}: the label is made of {}, like others. Each combination is a class; --multi-label learns each tag",
                row_of(cell).place(),
                crate::text::some_names(&cells.tags[cell])
            ));
            false
        }
    };
    if !are_tags {
        cells.join();
    }
    let columns = if names.len() > 1 { &names[..] } else { &[] };
    let mut classes = Classes::new(&cells.tags, &rows, &options.classes, columns);
    findings.warnings.append(&mut classes.warnings);
    let blank = || {
        records
            .iter()
            .filter(|it| are_tags && it.table.is_blank(it.row))
    };
    if let Some(record) = blank().find(|it| classes.of_cells[it.cell].is_empty()) {
        findings.warnings.push(format!(
            "{}: the labels are empty, as in {} rows in all. These images count as having no tag",
            record.place(),
            blank().count()
        ));
    }
    Ok(Labels {
        classes,
        are_tags,
        separator: cells.separator,
    })
}

/// Whether a row has its file and its label.
fn is_complete(record: &Record, labels: &Labels, findings: &mut Findings) -> bool {
    let (table, row) = (record.table, record.row);
    let problem = if record.file.is_none() {
        record.problem(ProblemKind::MissingFile, table.why_missing(row))
    } else if !labels.are_tags && labels.classes.of_cells[record.cell].is_empty() {
        let image = table.sheet.cell(row, table.columns.image);
        let message = format!("{}: {image:?} has no label", record.place());
        record.problem(ProblemKind::MissingLabel, message)
    } else {
        return true;
    };
    findings.problems.push(problem);
    false
}

/// Leaves one record for each file of a split, and returns their classes.
fn merge_repeats(
    records: &mut Vec<Record>,
    labels: &Labels,
    findings: &mut Findings,
) -> Vec<Box<[usize]>> {
    let Classes {
        names, of_cells, ..
    } = &labels.classes;
    let has_one_tag_per_row = labels.are_tags && of_cells.iter().all(|it| it.len() <= 1);
    let named =
        |cell: usize| Vec::from_iter(of_cells[cell].iter().map(|&it| &*names[it])).join(" ");
    let mut firsts = HashMap::with_capacity(records.len());
    let (mut classes, mut is_first) = (Vec::<Box<[usize]>>::new(), Vec::new());
    let mut joined = 0;
    for record in records.iter() {
        let own = &of_cells[record.cell];
        let entry = firsts.entry((record.file.as_deref().map(Path::as_os_str), record.split));
        is_first.push(matches!(entry, Entry::Vacant(_)));
        let (first, place) = *entry.or_insert((record, classes.len()));
        if place == classes.len() {
            classes.push(own.clone());
            continue;
        }
        let image = record
            .table
            .sheet
            .cell(record.row, record.table.columns.image);
        let (here, there) = (record.place(), first.table.sheet.number(first.row));
        if *own == of_cells[first.cell] {
            let message = format!("{here}: {image:?} is in row {there} too, and counts once");
            findings
                .problems
                .push(record.problem(ProblemKind::Duplicate, message));
        } else if has_one_tag_per_row {
            let mut all = [&classes[place][..], own].concat();
            all.sort_unstable();
            all.dedup();
            (classes[place], joined) = (all.into(), joined + 1);
        } else {
            let (ours, theirs) = (named(record.cell), named(first.cell));
            let message =
                format!("{here}: {image:?} is {ours:?} here, but {theirs:?} in row {there}");
            findings
                .problems
                .push(record.problem(ProblemKind::LabelConflict, message));
        }
    }
    drop(firsts);
    if joined > 0 {
        let text = format!("{joined} rows give a further tag to the image of an earlier row");
        findings.warnings.push(text);
    }
    let mut is_first = is_first.into_iter();
    records.retain(|_| is_first.next() == Some(true));
    classes
}

/// Each record's group, if there is a group column. An empty cell is a group of its own.
fn group(
    records: &[Record],
    options: &OpenOptions,
    findings: &mut Findings,
) -> Result<Option<Vec<u32>>> {
    if records.iter().all(|it| it.table.columns.group.is_none()) {
        return Ok(None);
    }
    let (mut firsts, mut crossing, mut groups) = (HashMap::new(), HashSet::new(), Vec::new());
    let mut example = None;
    for (record, own) in records.iter().zip(0..) {
        let (sheet, column) = (&record.table.sheet, record.table.columns.group);
        let cell = column.map(|column| sheet.cell(record.row, column));
        let Some((column, cell)) = column.zip(cell.filter(|it| !is_missing(it))) else {
            groups.push(own);
            continue;
        };
        let group = *firsts.entry(label_key(cell)).or_insert(own);
        let first = &records[group as usize];
        if first.split != record.split && crossing.insert(group) {
            let message = format!(
                "{}: {cell:?} of {:?} is in the {} split here, and in the {} split in {}",
                record.place(),
                sheet.name(column),
                record.split,
                first.split,
                first.place()
            );
            example.get_or_insert(message.clone());
            findings
                .problems
                .push(record.problem(ProblemKind::Leak, message));
        }
        groups.push(group);
    }
    if let Some(example) = example.filter(|_| options.on_bad_row != OnBadRow::Report) {
        let cause = format!(
            "{example}; {} groups cross splits, which flatters the score",
            crossing.len()
        );
        if options.group_column.is_some() {
            let help = "move the rows, or give --split-column none to split by group, or --group-column none";
            return Err(Error::bad_input(cause).help(help));
        }
        let help = "The splits stay as they are; --split-column none splits by group";
        findings.warnings.push(format!("{cause}. {help}"));
    }
    Ok(Some(groups))
}

/// Fails for the first row of `data` that `on_bad_row` does not let pass, and warns of the others.
pub(super) fn enforce(mut data: ImageData, on_bad_row: OnBadRow) -> Result<ImageData> {
    let problems = data.table().map_or(&[][..], |it| &it.problems);
    let warnings = refuse(problems, on_bad_row)?;
    data.warn(warnings);
    Ok(data)
}

fn refuse(problems: &[Problem], on_bad_row: OnBadRow) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    let kinds = [
        (
            ProblemKind::MissingFile,
            "--images names the images' folder, and --on-bad-image skip passes over such rows",
        ),
        (
            ProblemKind::MissingLabel,
            "fill the label in, or remove the row",
        ),
        (
            ProblemKind::LabelConflict,
            "keep one of the rows. Under --multi-label, a row for each tag is one image",
        ),
        (ProblemKind::Duplicate, ""),
    ];
    for (kind, help) in kinds.into_iter().filter(|_| on_bad_row != OnBadRow::Report) {
        let mut found = problems.iter().filter(|it| it.kind == kind);
        let Some(first) = found.next() else { continue };
        let cause = match found.count() {
            0 => first.message.clone(),
            more => format!(
                "{}; `flashover check` lists {more} more such rows",
                first.message
            ),
        };
        match (kind, on_bad_row) {
            (ProblemKind::Duplicate, _) => warnings.push(cause),
            (ProblemKind::MissingFile, OnBadRow::SkipMissingFiles) => {
                warnings.push(format!("{cause} (skipped)"));
            }
            _ => return Err(Error::bad_input(cause).help(help)),
        }
    }
    Ok(warnings)
}
