// The form for a new job, prefilled from an example or from an earlier job.

import { JobRoutes, listJobs, request, submitJob, uploadTable } from "../api.js";
import { renderFailure, setChildren, h, createSelect } from "../dom.js";
import { toSentenceCase } from "../format.js";
import { Field, JSON_TEXT, MODEL, NUMBER } from "./fields.js";

const DEFAULT_EXAMPLE = "coin";

export async function showForm({ root, query }) {
  // Listing jobs detects a missing API key before the user fills in the form.
  const [examples] = await Promise.all([request("static/examples.json"), listJobs({ limit: 1 })]);
  if (query.has("from")) examples.copy = omitEmptyValues(await new JobRoutes(query.get("from")).get("spec"));
  const form = new JobForm();
  const first = query.has("from") ? "copy" : DEFAULT_EXAMPLE;
  const entries = Object.entries(examples).map(([key, spec]) => [
    key,
    key === "copy" ? "Your job" : formatExampleTitle(spec),
  ]);
  const exampleSelect = createSelect(entries, first, {
    onchange: () => form.loadSpec(examples[exampleSelect.value]),
  });
  form.loadSpec(examples[first]);
  setChildren(
    root,
    h("div.row", h("h1", "New job"), h("label.inline", "Start from", exampleSelect)),
    form.element,
  );
}

function formatExampleTitle({ name = "Example", kind, sampler }) {
  const method = kind ?? sampler?.method;
  return toSentenceCase(name) + (method ? ` (${method})` : "");
}

function omitEmptyValues(spec) {
  const isEmpty = (value) => value === null || (value?.constructor === Object && !Object.keys(value).length);
  const entries = Object.entries(spec).map(([name, value]) => [
    name,
    name === "sampler" ? omitEmptyValues(value) : value,
  ]);
  return Object.fromEntries(entries.filter(([, value]) => !isEmpty(value)));
}

class JobForm {
  #errors = h("div");
  #runButton = h("button.primary", "Run");

  constructor() {
    const createTextArea = (rows, placeholder) => h("textarea", { rows, placeholder, spellcheck: false });
    const createCountField = (name, placeholder) =>
      new Field(name, toSentenceCase(name), h("input", { type: "number", placeholder }), NUMBER);
    const model = new Field(
      "model",
      "Model: a Stan program, or priors and a likelihood as JSON",
      createTextArea(15, ""),
      MODEL,
    );
    const data = new Field("data", "Data, as JSON", createTextArea(7, '{"n": 20, "heads": 14}'), JSON_TEXT);
    const name = new Field("name", "Name", h("input"));
    const counts = [
      createCountField("chains", "default"),
      createCountField("draws", "default"),
      createCountField("warmup", "tuned"),
      createCountField("seed", "random"),
    ];
    const dataset = new Field("dataset", "Dataset", h("input", { placeholder: "Its id, or upload a table" }));
    this.namedFields = [model, data, name, ...counts, dataset];
    this.otherField = new Field(
      "rest",
      "Other settings, as JSON",
      createTextArea(5, '{"sampler": {"target_accept": 0.95}}'),
      JSON_TEXT,
    );

    const onchange = ({ target }) => this.#uploadFile(target.files[0], dataset);
    const upload = h("input", {
      type: "file",
      accept: ".csv,.parquet,.json",
      ariaLabel: "Upload a table",
      onchange,
    });
    const settings = [
      name.element,
      h(
        "div.pairs",
        counts.map((field) => field.element),
      ),
      dataset.element,
      upload,
    ];
    this.element = h(
      "form.editor",
      { noValidate: true, onsubmit: (event) => this.#submit(event) },
      h("div.card.stack", model.element, data.element),
      h("div.card.stack", settings, this.otherField.element, this.#errors, this.#runButton),
    );
  }

  loadSpec(spec) {
    const otherSettings = { ...spec };
    for (const field of this.namedFields) {
      field.value = spec[field.name];
      delete otherSettings[field.name];
    }
    this.otherField.value = Object.keys(otherSettings).length ? otherSettings : null;
    setChildren(this.#errors);
  }

  async #uploadFile(file, field) {
    if (!file) return;
    try {
      field.value = await uploadTable(file);
    } catch (error) {
      field.showErrors([{ detail: error.message }]);
    }
  }

  async #submit(event) {
    event.preventDefault();
    const errorDetails = [];
    const readField = (field) => {
      try {
        return field.value;
      } catch (error) {
        errorDetails.push({ pointer: `/${field.name}`, detail: `This is not valid JSON. ${error.message}` });
      }
    };
    const providedEntries = this.namedFields
      .map((field) => [field.name, readField(field)])
      .filter(([, value]) => value !== undefined);
    const spec = { ...readField(this.otherField), ...Object.fromEntries(providedEntries) };
    this.#showErrors(errorDetails);
    if (errorDetails.length) return;
    this.#runButton.disabled = true;
    try {
      // An example's `dataset` is the name of a file among the static examples.
      const tableResponse =
        spec.dataset?.endsWith?.(".csv") &&
        (await fetch(`static/examples/${encodeURIComponent(spec.dataset)}`));
      if (tableResponse?.ok) spec.dataset = await uploadTable(await tableResponse.blob());
      location.hash = `#/jobs/${(await submitJob(spec)).id}`;
    } catch (error) {
      if (error.errors?.length) this.#showErrors(error.errors);
      else setChildren(this.#errors, renderFailure(error));
    }
    this.#runButton.disabled = false;
  }

  #showErrors(errorDetails) {
    const findField = ({ pointer }) =>
      this.namedFields.find((field) => field.name === pointer.split("/")[1]) ?? this.otherField;
    for (const field of [...this.namedFields, this.otherField])
      field.showErrors(errorDetails.filter((error) => findField(error) === field));
    setChildren(this.#errors);
    if (errorDetails.length) findField(errorDetails[0]).focusError(errorDetails[0]);
  }
}
