"""What users do to workflows and jobs. The API and the pages both call these functions, which check permissions."""
