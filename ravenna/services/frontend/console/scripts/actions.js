// A recall is confirmed as it was planned. So a narrower one that has only been typed must be planned first.
document.getElementById("scope")?.addEventListener("input", (event) => {
  const confirm = document.getElementById("confirm");
  if (!confirm) return;
  const fields = [...event.currentTarget.querySelectorAll("input")];
  confirm.disabled = fields.some((field) => field.value !== field.defaultValue);
  document.getElementById("scope-changed").hidden = !confirm.disabled;
});
