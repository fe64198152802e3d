// Form fields. Each edits one part of a spec, and shows the validation errors of that part.

import { setChildren, h } from "../dom.js";
import { formatJson } from "../format.js";
import { renderErrorDetail } from "./status.js";

export class Field {
  #errorList = h("div");

  /** `codec` converts between the input's text and a value. Empty text omits the part from the spec. */
  constructor(name, title, input, codec = TEXT) {
    Object.assign(this, { name, input, codec });
    input.name = name;
    this.element = h("div", h("label.field", title, input), this.#errorList);
  }

  set value(value) {
    this.input.value = value == null ? "" : this.codec.write(value);
    this.showErrors([]);
  }

  get value() {
    return this.input.value.trim() ? this.codec.read(this.input.value) : undefined;
  }

  showErrors(errorDetails) {
    this.input.ariaInvalid = errorDetails.length > 0;
    setChildren(
      this.#errorList,
      errorDetails.map((error) =>
        renderErrorDetail(error.pointer === `/${this.name}` ? { ...error, pointer: "" } : error),
      ),
    );
  }

  /** Focuses the input and, in a Stan program, selects the character at the error's line and column. */
  focusError({ pointer, line, column }) {
    this.input.focus();
    if (pointer !== "/model/stan" || !line) return;
    const start = this.input.value
      .split("\n", line - 1)
      .reduce((sum, text) => sum + text.length + 1, column - 1);
    this.input.setSelectionRange(start, start + 1);
  }
}

const TEXT = { read: String, write: String };
export const NUMBER = { read: Number, write: String };
export const JSON_TEXT = { read: JSON.parse, write: formatJson };
export const MODEL = {
  read: (text) => (text.trimStart().startsWith("{") ? JSON.parse(text) : { stan: text }),
  write: (model) => model.stan ?? formatJson(model),
};
