// Renders the API reference.

SwaggerUIBundle({ getUrl: "openapi.json", dom_id: "#reference", deepLinking: true, validatorUrl: null });
